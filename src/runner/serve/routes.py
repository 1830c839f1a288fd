"""The application: which route does what, for each kind of model."""

from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from runner.data.batching import chunks
from runner.serve.admission import Admission
from runner.serve.answers import Answers
from runner.serve.batcher import MOST_GATHERED_ROWS, Batcher
from runner.serve.info import info_of
from runner.serve.model import ServedModel
from runner.serve.refusals import refusal
from runner.serve.settings import Limits
from runner.serve.transcriptions import transcription

Handler = Callable[[Answers, bytes], Awaitable[Any]]
MODEL_ROUTES = ("/", "/embed", "/v1/embeddings", "/embeddings", "/rerank", "/predict")
TRANSCRIPTIONS = "/v1/audio/transcriptions"


def handlers_for(model: ServedModel) -> dict[str, Handler]:
    """Hugging Face's InferenceClient posts to the address that it is given, which is often `/`."""
    if model.kind == "embedding":
        openai = Answers.openai_embeddings
        return {
            "/embed": Answers.embed,
            "/v1/embeddings": openai,
            "/embeddings": openai,
            "/": Answers.embed,
        }
    # That client takes the first of a list of rows for a text, and one row's labels for a file.
    nests_one_row = model.kind != "other" and not model.takes_files
    at_root = partial(Answers.predict, nests_one_row=nests_one_row)
    handlers: dict[str, Handler] = {"/predict": Answers.predict, "/": at_root}
    if model.kind == "reranker":
        return {"/rerank": Answers.rerank, **handlers}
    return handlers


def make_app(model: ServedModel, limits: Limits, key: str | None = None) -> FastAPI:
    admission, batcher, handlers = Admission(limits, key), Batcher(model.run), handlers_for(model)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        batcher.start()
        yield
        batcher.stop()

    async def run(request: Request, rows: Sequence[Any]) -> list[Any]:
        admission.check_rows(len(rows))
        results: list[Any] = []
        # In parts, so that a large request holds no small one up, and ends if its client leaves.
        for part in chunks(list(map(model.predictor.read_row, rows)), MOST_GATHERED_ROWS):
            if results and await request.is_disconnected():
                raise ClientDisconnect
            results += await batcher.results(part)
        return results

    async def answer(request: Request) -> Response:
        try:
            admission.check_key(request)
            if request.scope["path"] == TRANSCRIPTIONS and model.kind == "transcriber":
                with admission.place_in_queue():
                    body = await admission.read_body(request)
                    return await transcription(request, body, partial(run, request))
            handler = _handler_of(request, handlers)
            with admission.place_in_queue():
                # Windows saves JSON with a byte-order mark.
                body = (await admission.read_body(request)).removeprefix(BOM_UTF8)
                if model.takes_files and not body.lstrip().startswith(b"{"):
                    handler = Answers.predict_file
                return _json(await handler(Answers(model, partial(run, request)), body))
        except Exception as error:  # uvicorn would log its message, which may quote a row
            return await refusal(request, error)

    async def info(request: Request) -> Response:
        admission.check_key(request)
        return _json(info_of(model, limits))

    async def health(request: Request) -> Response:
        return Response()

    async def unknown(request: Request, error: Exception) -> Response:
        own = [*[TRANSCRIPTIONS] * (model.kind == "transcriber"), *handlers]
        routes = f"POST {', '.join(own)}, and GET /info and /health"
        status = getattr(error, "status_code", HTTPStatus.NOT_FOUND)
        return await refusal(request, HTTPException(status, f"This server has {routes}."))

    # The interactive docs would load scripts from another host.
    app = FastAPI(lifespan=lifespan, openapi_url=None)
    for path in (*MODEL_ROUTES, TRANSCRIPTIONS):
        app.add_route(path, answer, ["POST"])
    app.add_route("/info", info, ["GET"])
    app.add_route("/health", health, ["GET"])
    app.add_exception_handler(HTTPException, refusal)
    for status in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED):
        app.add_exception_handler(status, unknown)
    return app


def _handler_of(request: Request, handlers: dict[str, Handler]) -> Handler:
    path = request.scope["path"]
    if path not in handlers:
        raise HTTPException(
            HTTPStatus.FAILED_DEPENDENCY,
            f"{path} is for another kind of model. This one answers at {next(iter(handlers))}.",
        )
    return handlers[path]


def _json(answer: Any) -> Response:
    return Response(to_json(answer), media_type="application/json")
