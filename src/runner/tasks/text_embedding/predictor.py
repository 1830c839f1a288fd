"""Gives a text its vector, as `SentenceTransformer.encode` does."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from runner.config import DataConfig
from runner.core.errors import UnsupportedError, UserError
from runner.data.columns import find_column
from runner.data.requests import Requests, open_texts, passage_requests, text_columns
from runner.data.retrieval import columns
from runner.data.retrieval.text_files import is_documents
from runner.data.tables import Place
from runner.data.tokens import TokenizedRows
from runner.plugins import Checkpoint, Tensor
from runner.runtime import ports
from runner.runtime.predictor import Answer, PredictorOptions, Serving
from runner.runtime.rows import texts_of
from runner.runtime.text_predictor import REQUIREMENTS
from runner.tasks.retrieval.predictor import RetrievalPredictor
from runner.tasks.text_embedding.modules import SentenceModules

PROMPT_LENGTH = "_prompt_length"
DECIMALS = 8  # of a written vector. More would only spell out f32's rounding
ROLES = ("query", "document", "default")


class Embedder(RetrievalPredictor):
    """A row is a text, or a text and then its role, which chooses the prompt."""

    export_task = "feature-extraction"
    output_names = ("last_hidden_state",)
    text_columns = (("text", "query", "document", "sentence"), ("role",))
    serving = Serving(
        "string", {"embedding": [0.5]}, REQUIREMENTS, {"embedding": "prediction"}, "embedding"
    )

    def __init__(self, checkpoint: Checkpoint, options: PredictorOptions) -> None:
        config = checkpoint.config
        if config.get("is_encoder_decoder") or checkpoint.state_dict:
            raise UnsupportedError(
                f"{checkpoint.name} is a {checkpoint.model_type} model, and text_embedding takes "
                "only text encoders that have no decoder."
            )
        super().__init__(checkpoint, options)
        width = config.get("hidden_size") or config.get("dim") or self.model_config.hidden_size
        self.modules = SentenceModules(checkpoint, width)
        usual_role = self.origin.usual_role if self.origin else None
        self._role = _checked(options.role or usual_role or "document")

    @property
    def has_two_prompts(self) -> bool:
        """Whether queries and documents are embedded differently."""
        return self.modules.prompts["query"] != self.modules.prompts["document"]

    def read_row(self, row: Any) -> tuple[str, str]:
        text, *given = texts_of(row, self.text_counts, self.text_columns)
        return text, _checked(given[0]) if given else self._role

    def read_requests(self, path: Path, data: DataConfig) -> Requests:
        """A document is embedded with its title, and a long file in passages, as a job does."""
        if is_documents(path):
            return passage_requests(path, data, self.passages)
        table = open_texts(path, data, columns.ALL_NAMES)
        body = find_column(table, data, "text_column") or columns.named(table, columns.BODY)
        body = body or columns.named(table, columns.QUERY) or text_columns(table, data, 1)[0]
        title = columns.title_column(table, body)
        if self.has_two_prompts:
            table.notes.append(f"Each text gets the {self._role} prompt (--role).")
        parts = Requests.of_columns(table, [title, body] if title else [body])

        def joined(cells: Mapping[str, Any], place: Place) -> str | None:
            texts = parts.request(cells, place)
            return " ".join(texts).strip() if texts else None

        return Requests(table, joined)

    def encode(self, rows: Sequence[tuple[str, str]]) -> TokenizedRows:
        """Each row is a text and its role."""
        prompts = {role: self._in_its_case(self.modules.prompts[role]) for role in ROLES}
        texts = [(self._in_its_case(text), role) for text, role in rows]
        if self._chat:
            turns = [(prompts[role], role, text) for text, role in texts]
            return self.tokenize(turns, tokenizer=self._chat)
        examples = self.tokenize([(prompts[role] + text,) for text, role in texts])
        if not self.modules.pools_prompt:
            lengths = {role: self._prompt_length(prompt) for role, prompt in prompts.items()}
            examples.extras[PROMPT_LENGTH] = [lengths[role] for _, role in texts]
        return examples

    def _prompt_length(self, prompt: str) -> int:
        """Counts the class token too, as sentence-transformers does."""
        ids = self.tokenizer(prompt)["input_ids"] if prompt else []
        ends_in_separator = bool(ids) and ids[-1] in self.tokenizer.all_special_ids
        return len(ids) - ends_in_separator

    def reserved_tokens(self) -> int:
        return max(row.length for row in self.encode([("a", "document"), ("a", "query")]))

    def read_outputs(self, outputs: Mapping[str, Tensor], inputs: Mapping[str, Tensor]) -> Tensor:
        if ports.POOLED in outputs:
            return outputs[ports.POOLED]
        states = ports.stacked(outputs, self.output_names)
        return self.modules.vectors(states, inputs["attention_mask"], inputs.get(PROMPT_LENGTH))

    def decode(self, logits: np.ndarray) -> Iterator[Answer]:
        for vector in logits:
            yield {"prediction": vector.astype(np.float64).round(DECIMALS).tolist()}

    def serving_details(self) -> dict[str, Any]:
        return {"pooling": "+".join(self.modules.modes)}

    def serving_notes(self) -> list[str]:
        if not self.has_two_prompts:
            return []
        return [
            f"This embedder has two prompts, and a text gets the {self._role} prompt (--role). "
            'A request can choose: "prompt_name": "query".'
        ]

    def save(self, folder: Path) -> None:
        super().save(folder)
        self.modules.save(folder, self.max_length)


def _checked(role: str) -> str:
    if role not in ROLES:
        raise UserError(
            f'A text\'s role is "query", "document" or "default", and not {role[:40]!r}. Each row '
            "should be one text, or a text and then its role."
        )
    return role
