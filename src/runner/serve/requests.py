"""The bodies of requests, as OpenAI's API and text-embeddings-inference define them."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, PositiveInt, ValidationError

from runner.core.errors import UserError

Body = TypeVar("Body", bound=BaseModel)


def _as_texts(value: Any) -> Any:
    if isinstance(value, str):
        return [value]
    first = value[0] if isinstance(value, list) and value else None
    if isinstance(first, list) and first:
        first = first[0]
    if isinstance(first, int):
        raise ValueError(
            "send texts, since token numbers from another tokenizer mean nothing to this model. "
            "With LangChain, say check_embedding_ctx_length=False"
        )
    return value


def _in_lower_case(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


# Without fail_fast, a long list of wrong cells would make an error for each.
Texts = Annotated[list[str], Field(min_length=1, fail_fast=True), BeforeValidator(_as_texts)]


class Truncation(BaseModel):
    truncate: bool | None = None  # None: as runner.predict does
    truncation_direction: Annotated[Literal["right"] | None, BeforeValidator(_in_lower_case)] = None


class Embedding(Truncation):
    normalize: bool | None = None  # None: the model's own vector
    prompt_name: Literal["query", "document", "default"] | None = None
    dimensions: PositiveInt | None = None


class Embed(Embedding):
    inputs: Texts
    encoding_format: Literal["float"] | None = None


class OpenAIEmbeddings(Embedding):
    input: Texts
    encoding_format: Literal["float", "base64"] | None = None


class Rerank(Truncation):
    query: str
    texts: Annotated[list[str], Field(min_length=1, fail_fast=True)]
    raw_scores: bool = False
    return_text: bool = False


class Parameters(BaseModel, extra="forbid"):
    """Those of Hugging Face's inference API that apply here."""

    top_k: PositiveInt | None = None
    function_to_apply: Literal["softmax", "sigmoid", "none"] | None = None


class Predict(Truncation):
    inputs: Any
    raw_scores: bool = False
    parameters: Parameters | None = None


def parse(kind: type[Body], body: bytes) -> Body:
    """Raises UserError with the first mistake."""
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        mistake = error.errors(include_input=False)[0]
        place = ".".join(map(str, mistake["loc"]))[:80] or "the body"
        reason = mistake["msg"].removeprefix("Value error, ")
        needed = [name for name, field in kind.model_fields.items() if field.is_required()]
        raise UserError(
            f"Cannot read {place}: {reason}. Send a JSON object with {' and '.join(needed)}."
        ) from None
