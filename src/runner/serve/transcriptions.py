"""OpenAI's /v1/audio/transcriptions: its form, and its formats of an answer."""

import html
from collections.abc import AsyncIterator, Sequence
from typing import Any, Literal

from fastapi import Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from pydantic import BaseModel, Field, ValidationError
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from runner.core.errors import UserError
from runner.serve.answers import Run

HOW_TO_SEND = "Send multipart/form-data, with the clip in the field `file`."
MOST_FIELDS = 32


class Form(BaseModel):
    """`model` is not read, since the server has one."""

    language: str | None = None
    prompt: str | None = Field(None, max_length=2000)
    response_format: Literal["json", "text", "verbose_json", "srt", "vtt"] = "json"
    temperature: float = Field(0, ge=0, le=0)  # decoding is greedy, as it was when it was scored
    stream: Literal["false"] = "false"
    timestamp_granularities: Literal["segment"] = "segment"


async def transcription(request: Request, body: bytes, run: Run) -> Response:
    clip, form = await _read(request, body)
    timestamps = form.response_format in ("verbose_json", "srt", "vtt")
    row = {"audio": clip, "language": form.language, "prompt": form.prompt}
    (answer,) = await run([row | {"timestamps": timestamps}])
    text = answer["prediction"]
    match form.response_format:
        case "text":
            return PlainTextResponse(f"{text}\n")
        case "srt":
            return PlainTextResponse(_subtitles(answer["segments"], ","))
        case "vtt":
            return PlainTextResponse(f"WEBVTT\n\n{_subtitles(answer['segments'], '.')}")
        case "verbose_json":
            segments = [{"id": number} | one for number, one in enumerate(answer["segments"])]
            details = {name: answer[name] for name in ("language", "duration")}
            return JSONResponse(
                {"task": "transcribe", "text": text, "segments": segments} | details
            )
    return JSONResponse({"text": text})


async def _read(request: Request, body: bytes) -> tuple[bytes, Form]:
    async def stream() -> AsyncIterator[bytes]:
        yield body

    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise UserError(HOW_TO_SEND)
    source: Any = stream()
    parser = MultiPartParser(request.headers, source, max_files=1, max_fields=MOST_FIELDS)
    parser.spool_max_size = len(body)  # so that no user's speech is written to disk
    try:
        fields = await parser.parse()
    except (MultiPartException, ValueError):
        raise UserError(f"Cannot read the form. {HOW_TO_SEND}") from None
    if not isinstance(file := fields.get("file"), UploadFile):
        raise UserError(f"The form has no file. {HOW_TO_SEND}")
    values = {name: value for name, value in fields.items() if value}
    for granularity in set(fields.getlist("timestamp_granularities[]")) - {"segment"}:
        values["timestamp_granularities"] = granularity
    try:
        return await file.read(), Form.model_validate(values)
    except ValidationError as error:
        mistake = error.errors(include_input=False)[0]
        raise UserError(f"Cannot take that {mistake['loc'][0]}: {mistake['msg']}.") from None


def _subtitles(segments: Sequence[dict[str, Any]], decimal_mark: str) -> str:
    def time(seconds: float) -> str:
        minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
        clock = f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
        return clock.replace(".", decimal_mark)

    cues = []
    for number, one in enumerate(segments, 1):
        # A blank line or an arrow in the text would start another cue.
        text = " ".join(one["text"].split()).replace("-->", "->")
        if decimal_mark == ".":  # WebVTT's text is markup
            text = html.escape(text, quote=False)
        cues.append(f"{number}\n{time(one['start'])} --> {time(one['end'])}\n{text}\n\n")
    return "".join(cues)
