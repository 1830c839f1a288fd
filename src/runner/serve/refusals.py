"""Turns an error into the answer that a route's own clients can read."""

import logging
import traceback
from http import HTTPStatus

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from runner.core.errors import UserError
from runner.serve.model import TooLargeError

OPENAI_ROUTES = ("/v1/", "/embeddings")
CLIENT_LEFT = 499  # nginx's status. No one receives it
# The names of text-embeddings-inference, and then OpenAI's.
USUAL_TYPES = ("Validation", "invalid_request_error")
ERROR_TYPES: dict[int, tuple[str, str]] = {
    HTTPStatus.FAILED_DEPENDENCY: ("Backend", "invalid_request_error"),
    HTTPStatus.TOO_MANY_REQUESTS: ("Overloaded", "rate_limit_error"),
    HTTPStatus.INTERNAL_SERVER_ERROR: ("Backend", "server_error"),
}


async def refusal(request: Request, error: Exception) -> Response:
    headers, status, message = None, int(HTTPStatus.UNPROCESSABLE_ENTITY), str(error)
    if isinstance(error, ClientDisconnect):
        return Response(status_code=CLIENT_LEFT)
    if isinstance(error, HTTPException):
        headers, status, message = error.headers, error.status_code, error.detail
    elif isinstance(error, TooLargeError):
        status = HTTPStatus.REQUEST_ENTITY_TOO_LARGE
    elif not isinstance(error, UserError):
        _log_without_text(error)
        status = HTTPStatus.INTERNAL_SERVER_ERROR
        message = f"The server failed with {type(error).__name__}. Its log says where."

    error_type, openai_type = ERROR_TYPES.get(status, USUAL_TYPES)
    if request.scope["path"].startswith(OPENAI_ROUTES):
        details = {"message": message, "type": openai_type, "param": None, "code": None}
        return JSONResponse({"error": details}, status, headers)
    return JSONResponse({"error": message, "error_type": error_type}, status, headers)


def _log_without_text(error: Exception) -> None:
    """An error's message may quote a row, so only its kind and its place are logged."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    logging.getLogger("uvicorn.error").error("A request failed with %s:\n%s", type(error), frames)
