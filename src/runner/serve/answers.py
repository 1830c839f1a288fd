"""Turns each route's request into rows, and the model's results into its answer."""

import base64
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import numpy as np

from runner.core.errors import UserError
from runner.runtime.ports import sigmoid, softmax
from runner.runtime.rows import decode_file
from runner.serve import requests
from runner.serve.model import Scored, ServedModel, TooLargeError

Run = Callable[[Sequence[Any]], Awaitable[Sequence[Any]]]
FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "softmax": softmax,
    "sigmoid": sigmoid,
    "none": np.asarray,
}


class Answers:
    """Answers one request. `run` takes rows as a client sends them, and returns their results."""

    def __init__(self, model: ServedModel, run: Run) -> None:
        self._model, self._run = model, run

    async def embed(self, body: bytes) -> list[list[float]]:
        request = requests.parse(requests.Embed, body)
        vectors, _ = await self._vectors(request.inputs, request)
        return self._written(vectors)

    async def openai_embeddings(self, body: bytes) -> dict[str, Any]:
        request = requests.parse(requests.OpenAIEmbeddings, body)
        vectors, tokens = await self._vectors(request.input, request)
        written: Sequence[Any]
        if request.encoding_format == "base64":
            written = [base64.b64encode(row.tobytes()).decode() for row in vectors.astype("<f4")]
        else:
            written = self._written(vectors)
        data = [
            {"object": "embedding", "index": index, "embedding": vector}
            for index, vector in enumerate(written)
        ]
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return {"object": "list", "data": data, "model": self._model.name, "usage": usage}

    async def rerank(self, body: bytes) -> list[dict[str, Any]]:
        request = requests.parse(requests.Rerank, body)
        scored = await self._scored([(request.query, text) for text in request.texts], request)
        logits = np.array([row.logits[0] for row in scored], np.float64)
        scores = logits if request.raw_scores else sigmoid(logits)
        ranks = []
        for index in np.argsort(-logits, kind="stable").tolist():
            ranks.append({"index": index, "score": scores[index].item()})
            if request.return_text:
                ranks[-1]["text"] = request.texts[index]
        return ranks

    async def predict(self, body: bytes, *, nests_one_row: bool = False) -> Any:
        request = requests.parse(requests.Predict, body)
        rows, is_batch = self._rows_of(request.inputs)
        if self._model.takes_files:
            rows = list(map(decode_file, rows))
        answers = await self._predictions(rows, request)
        return answers if is_batch or nests_one_row else answers[0]

    async def predict_file(self, body: bytes) -> Any:
        """Takes an image's or a clip's own bytes."""
        (answer,) = await self._predictions([body], requests.Predict(inputs=None))
        return answer

    async def _vectors(
        self, texts: list[str], request: requests.Embedding
    ) -> tuple[np.ndarray, int]:
        """Also returns the number of tokens that the model read."""
        role = request.prompt_name
        scored = await self._scored([(text, role) for text in texts] if role else texts, request)
        whole = np.stack([row.logits for row in scored])
        if (request.dimensions or 0) > whole.shape[1]:
            raise UserError(
                f"dimensions is {request.dimensions}, but the model's vectors have "
                f"{whole.shape[1]}. Ask for no more."
            )
        vectors = whole[:, : request.dimensions]
        normalizes = request.normalize
        if normalizes is None and vectors.shape != whole.shape:  # unit vectors stay unit vectors
            normalizes = np.allclose(np.linalg.norm(whole, axis=1), 1, atol=1e-2)
        if normalizes:
            vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
        return vectors, sum(row.tokens for row in scored)

    def _written(self, vectors: np.ndarray) -> list[list[float]]:
        return [answer["prediction"] for answer in self._model.predictor.decode(vectors)]

    async def _scored(self, rows: Sequence[Any], request: requests.Truncation) -> Sequence[Scored]:
        scored = await self._run(rows)
        for index, row in enumerate(scored if request.truncate is False else ()):
            if row.is_truncated:
                raise TooLargeError(
                    f"Input {index} has more than the model's {row.tokens} tokens. Shorten it, or "
                    "send truncate: true."
                )
        return scored

    def _rows_of(self, inputs: Any) -> tuple[list[Any], bool]:
        """Returns the rows, and whether they are a batch. A list of texts can also be one row."""
        if not isinstance(inputs, list):
            return [inputs], False
        if not inputs:
            raise UserError("inputs is empty. Send at least one row.")
        if all(isinstance(cell, str) for cell in inputs) and not self._model.takes_files:
            if len(inputs) == 1 and self._model.kind != "other":
                return inputs, False
            if len(inputs) == 2 and self._model.predictor.takes_pairs:
                return [inputs], False
        return inputs, True

    async def _predictions(self, rows: list[Any], request: requests.Predict) -> Sequence[Any]:
        parameters = request.parameters or requests.Parameters()
        if self._model.gives_answers:
            if request.raw_scores or parameters != requests.Parameters():
                raise UserError("This model takes neither raw_scores nor parameters.")
            return await self._run(rows)
        logits = np.stack([row.logits for row in await self._scored(rows, request)])
        function = "none" if request.raw_scores else parameters.function_to_apply
        labels, logits, usual_function = self._model.predictor.label_logits(logits)
        scores = FUNCTIONS[function or usual_function](logits.astype(np.float64))
        order = np.argsort(-logits, axis=1, kind="stable")[:, : parameters.top_k]
        return [
            [{"label": labels[index], "score": row[index]} for index in indices]
            for row, indices in zip(scores.tolist(), order.tolist(), strict=True)
        ]
