"""What a server is told: which model it runs, and how much a client may ask of it."""

from dataclasses import dataclass

from runner.runtime.predictor import Predictor

KEY_VARIABLE = "RUNNER_API_KEY"
TEXT_BYTES, FILE_BYTES = 2_000_000, 20_000_000


@dataclass(frozen=True)
class ModelSettings:
    predictor_class: type[Predictor]
    name: str
    role: str | None = None  # of an embedder's texts, where a request names none
    trust_remote_code: bool = False


@dataclass(frozen=True)
class Limits:
    bytes: int = TEXT_BYTES  # of one request's body
    rows: int = 2048  # of one request, as in OpenAI's API
    requests: int = 256  # that are being read, wait or run
    upload_seconds: float = 30  # a client that stops sending would otherwise keep its place

    @staticmethod
    def usual_bytes(*, takes_files: bool) -> int:
        return FILE_BYTES if takes_files else TEXT_BYTES
