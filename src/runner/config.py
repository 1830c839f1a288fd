"""The type and range of every core key. Their defaults are in conf/config.yaml."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StrictBool,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from runner.core.errors import UserError, suggest

Fraction = Annotated[float, Field(ge=0, lt=1)]
TASK_PREFIX = "task/"  # of the metrics that `evaluation.tasks` gives


class Settings(BaseModel):
    """Base of every typed section, a plugin's too. Unknown keys are errors."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @field_validator("*", mode="wrap")
    @classmethod
    def _true_is_not_one(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        typed = validate(value)
        if isinstance(value, bool) and not isinstance(typed, bool):
            raise ValueError("it should be a number")
        return typed


class ModelConfig(Settings):
    name: str
    id: str  # a hub id, a folder, or a name in timm or torchvision
    source: Literal["transformers", "timm", "torchvision"] | None  # where a bare name is looked up
    weights: Path | None  # a state dict, in place of timm's or torchvision's own
    revision: str | None
    task: str | None  # None: read it from the checkpoint
    trust_remote_code: bool
    stateful: bool  # a language model's IR keeps its KV cache inside
    allow_unused_weights: bool = False  # trained tensors or a head may be left out
    # What an embedder's queries and documents start with. None: the checkpoint's own.
    query_prompt: str | None = None
    document_prompt: str | None = None
    sparsity: Fraction | None = None  # the target that suits it, which algorithm files look up


class BackendConfig(Settings):
    name: str


class DataConfig(Settings):
    path: Path | None
    unlabelled: Path | None = None  # more texts, which only a teacher labels
    id: str | None
    subset: str | None  # a hub set's config name
    revision: str | None
    text_column: str | None
    text_pair_column: str | None
    label_column: str | None
    # A file or a folder in `path`, for an embedder or a reranker. None: it is found by its name.
    corpus: str | None = None
    queries: str | None = None
    qrels: str | None = None
    # A zero-shot classifier's classes: their names, a description for each name, or a file.
    classes: list[str] | dict[str, str | None] | Path | None = None
    hypothesis: str | None = None  # a sentence with {} for the class. None: transformers' default
    language: str | None = None  # of speech. None: the checkpoint's own, or else it is detected
    # The format of a table file. None: it is detected.
    encoding: str | None = None
    delimiter: Annotated[str, Field(pattern=r'^([^"\r\n]|tab|\\t|none)$')] | None = None
    quoting: bool | None = None  # False: a double quote is just text
    header_line: NonNegativeInt | None = None  # 0: there is no header
    sheet: str | None = None
    # The data's label -> the model's label or index, or None for unlabelled.
    label_map: dict[str, str | None] | None
    eval_split: str | None
    eval_fraction: Annotated[float, Field(gt=0, le=1)]  # held out when there is only one split
    max_train: PositiveInt | None
    max_eval: PositiveInt | None
    max_corpus: PositiveInt = 100_000  # documents that are searched; a larger corpus is sampled
    candidates: Annotated[int, Field(ge=2)] = 30  # that BM25 finds for a reranker, for each query
    max_length: Annotated[int, Field(ge=4)] | None  # tokens or samples; None: the model's limit
    window: Annotated[int, Field(ge=2)] | None  # tokens; None: 512, or the model's limit if lower
    eval_batch_size: PositiveInt | Literal["auto"]

    @field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, value: str | None) -> str | None:
        try:
            "a".encode(value or "utf-8")
        except LookupError:
            raise ValueError("it should be an encoding such as utf-8 or cp1250") from None
        return value

    @field_validator("label_map", mode="before")
    @classmethod
    def _labels_as_text(cls, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {str(source): None if to is None else str(to) for source, to in value.items()}
        return value

    @property
    def class_map(self) -> dict[str, str] | None:
        """The part of `label_map` that leads to classes."""
        return {key: to for key, to in (self.label_map or {}).items() if to is not None} or None

    @property
    def non_labels(self) -> list[str]:
        return [label for label, to in (self.label_map or {}).items() if to is None]


class TrainConfig(Settings):
    epochs: PositiveInt | Literal["auto"]
    auto_steps: PositiveInt  # about how many steps epochs=auto gives
    batch_size: PositiveInt
    gradient_accumulation_steps: PositiveInt  # batches for each step
    learning_rate: PositiveFloat
    rate_for_width: PositiveInt | None = None  # a wider encoder gets a lower learning_rate
    warmup_fraction: Fraction  # of the steps; the rate then falls linearly to zero
    weight_decay: NonNegativeFloat
    max_grad_norm: PositiveFloat
    dropout: Fraction | None  # None: the checkpoint's own
    freeze_embeddings: bool
    precision: Literal["auto", "bf16", "f32"]
    eval_rows: NonNegativeInt | None  # scored before training and after each epoch; None: all
    checkpoint_seconds: NonNegativeFloat | None  # and after each epoch; None: no checkpoints

    @property
    def rows_per_step(self) -> int:
        return self.batch_size * self.gradient_accumulation_steps


class RecoveryConfig(TrainConfig):
    """The run in which algorithms train."""

    max_steps: PositiveInt | None = None  # it ends there, even within an epoch
    start_from: Path | None = None  # the folder of an earlier job, whose network it goes on with


class FinetuneConfig(TrainConfig):
    enabled: bool | Literal["auto"]
    learning_rate: PositiveFloat | Literal["auto"]  # type: ignore[assignment]
    linear_probe: bool = True  # a new head is first fitted to the frozen features
    single_logit: bool = False  # a new head for two classes has one output
    holdout_fraction: Annotated[float, Field(ge=0, le=0.5)] = 0.1  # of the training rows


class CalibrationConfig(Settings):
    samples: PositiveInt | Literal["auto"]
    batch_size: PositiveInt
    # Of a language model's rows: longer ones are cut, and shorter ones skipped.
    max_tokens: Annotated[int, Field(ge=2)]
    min_tokens: PositiveInt


class SimilarityConfig(Settings):
    enabled: bool
    prompts: Path | None  # None: our own
    max_prompts: PositiveInt | None
    new_tokens: PositiveInt
    batch_size: PositiveInt
    chat_template: bool  # where the tokenizer has one
    baseline_answers: Path | None  # a CSV, which brings its own prompts
    embedder: str  # a hub id or a folder


class RuntimeConfig(Settings):
    precision: Literal["auto", "f32"]
    threads: PositiveInt | None
    engine: str = "openvino"  # or one that the backend declares
    device: str = "CPU"  # as OpenVINO names it

    @field_validator("device")
    @classmethod
    def _in_capitals(cls, value: str) -> str:
        return value.upper().replace(" ", "")


class ExportConfig(Settings):
    cpu: Literal["any", "this"] = "any"  # the x86 CPUs that an int8 model is for
    # The IR pads a shorter single row to this many tokens. auto: a length that most rows fit.
    min_length: Annotated[int, Field(ge=2)] | Literal["auto"] | None = None


class BenchmarkConfig(Settings):
    enabled: bool
    batch_size: PositiveInt | Literal["auto"]
    sequence_length: Annotated[int, Field(ge=4)] | None  # None: real evaluation rows
    seconds: NonNegativeFloat
    new_tokens: Annotated[int, Field(ge=2)]  # that a language model makes in each timing
    serving: bool = True  # also measures throughput, memory and the time to load


class EvaluationConfig(Settings):
    metric: str | None = None  # None: the task's first metric is its quality
    # The score from which a classifier's answer is accepted.
    threshold: float | None = Field(default=None, gt=0, le=1)
    # A saved model to compare with. model.id is then a saved model too, and is only measured.
    reference: Path | None = None
    compared: list[Path] = []  # all the saved models of this evaluation
    tasks: list[str] = []  # lm-eval's names, or files
    max_task_rows: PositiveInt | None = None  # the first rows of each task. None: all
    num_fewshot: NonNegativeInt | None = None  # None: as each task says

    @field_validator("tasks", mode="before")
    @classmethod
    def _as_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value or []

    @property
    def task_is_quality(self) -> bool:
        return (self.metric or "").startswith(TASK_PREFIX)


class TuningConfig(Settings):
    enabled: bool = False  # some training rows are set aside, and the model is scored on them
    only: bool = False  # the evaluation rows are not scored
    rows: PositiveInt | Literal["auto"] = "auto"  # at most
    confidence: Annotated[float, Field(gt=0.5, lt=1)] = 0.8  # of the bound on the drop


class ZeroShotConfig(Settings):
    teacher_minutes: NonNegativeFloat = 5  # for the NLI model's answers on the training rows
    baseline_minutes: PositiveFloat = 3  # for scoring it on the evaluation rows
    use_labels: bool = False  # those of the training rows


class LimitsConfig(Settings):
    # What a language model's job may use. None: what the machine has.
    memory_gb: PositiveFloat | None = None
    disk_gb: PositiveFloat | None = None


class GateConfig(Settings):
    max_quality_drop: NonNegativeFloat | None = None
    max_accuracy_drop: NonNegativeFloat | None
    min_similarity: Annotated[float, Field(ge=0, le=1)] | None
    min_top10_overlap: Annotated[float, Field(ge=0, le=1)] | None = None
    export_tolerance: PositiveFloat | None  # a share of the largest logit
    reference: Path | None  # a YAML file of expected metrics and counts
    write_reference: bool  # writes that file from this job, and does not compare

    @property
    def drop_limits(self) -> dict[str, float]:
        """The limits that are set, by the metric that each one bounds."""
        limits = {"quality_drop": self.max_quality_drop, "accuracy_drop": self.max_accuracy_drop}
        return {name: limit for name, limit in limits.items() if limit is not None}

    @property
    def floors(self) -> dict[str, float]:
        """The lower limits that are set, by metric."""
        floors = {"similarity": self.min_similarity, "top10_overlap": self.min_top10_overlap}
        return {name: floor for name, floor in floors.items() if floor is not None}

    @property
    def is_set(self) -> bool:
        """Whether the user asked for a verdict on the model's quality."""
        return bool(self.drop_limits or self.floors or self.reference)

    @field_validator("max_quality_drop", "max_accuracy_drop")
    @classmethod
    def _is_a_fraction(cls, value: float | None) -> float | None:
        if value is not None and value >= 1:
            raise ValueError("it is a fraction below 1, so one point is 0.01")
        return value


class TrackingConfig(Settings):
    uri: str | None
    experiment: Annotated[str, Field(min_length=1)]
    log_model: bool


class SearchConfig(Settings):
    enabled: bool  # experiment=fastest turns it on
    minutes: PositiveFloat  # for the jobs; the finals follow
    finalists: PositiveInt
    objective: Literal["auto", "latency", "throughput", "size"] = "auto"
    student: bool = True  # it may try a small pretrained checkpoint in the model's place


class CacheConfig(Settings):
    enabled: bool
    dir: Path


class Config(Settings):
    model: ModelConfig
    algorithm: dict[str, dict[str, Any]]  # each algorithm's own Settings class checks its part
    backend: BackendConfig
    data: DataConfig
    finetune: FinetuneConfig
    train: RecoveryConfig
    calibration: CalibrationConfig
    export: ExportConfig = ExportConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
    tuning: TuningConfig = TuningConfig()
    zero_shot: ZeroShotConfig = ZeroShotConfig()
    similarity: SimilarityConfig
    runtime: RuntimeConfig
    benchmark: BenchmarkConfig
    gate: GateConfig
    tracking: TrackingConfig
    cache: CacheConfig
    search: SearchConfig
    limits: LimitsConfig = LimitsConfig()
    objective: str | list[str] | None  # the metrics that a Hydra sweeper gets back
    stages: list[str]
    dry_run: StrictBool = False
    output_dir: Path
    device: str
    seed: Annotated[int, Field(ge=0, lt=2**32)]

    @property
    def lengths(self) -> dict[str, int]:
        """The lengths that are set, by key."""
        lengths = {
            "data.max_length": self.data.max_length,
            "benchmark.sequence_length": self.benchmark.sequence_length,
        }
        return {key: length for key, length in lengths.items() if length}

    @field_validator("device")
    @classmethod
    def _is_a_device(cls, value: str) -> str:
        if not re.fullmatch(r"cpu|cuda(:\d+)?", value):
            raise ValueError("it should be cpu, cuda or cuda:N")
        return value


SettingsT = TypeVar("SettingsT", bound=Settings)


def parse(schema: type[SettingsT], values: Any, prefix: str = "") -> SettingsT:
    """Checks `values`, and words each mistake with the key as the user would type it."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        # A union reports once for each of its members.
        problems: dict[str, list[str]] = {}
        for problem in error.errors():
            path, section = _locate(schema, problem["loc"])
            key = ".".join(filter(None, [prefix, *path]))
            if problem["type"] == "extra_forbidden":
                subject, reason = f"Unknown key {key}.", suggest(path[-1], section.model_fields)
            elif problem["type"] == "missing":
                subject, reason = f"{key} is missing.", "Give it a value."
            else:
                subject = f"{key}={problem['input']!r:.80} is not valid:"
                reason = problem["msg"].removeprefix("Value error, ").replace("Input ", "it ")
            problems.setdefault(subject, []).append(reason)
        lines = (f"{subject} {', or '.join(reasons)}" for subject, reasons in problems.items())
        raise UserError("\n".join(lines)) from None


def _locate(
    section: type[Settings], location: tuple[int | str, ...]
) -> tuple[list[str], type[Settings]]:
    """Returns the keys in a pydantic error's location, and the section that holds the last."""
    path = []
    for part in location:
        path.append(str(part))
        if isinstance(part, int):  # a place in a list of sections
            continue
        field = section.model_fields.get(part)
        inner = _section_in(field.annotation) if field else None
        if inner is None:
            break
        section = inner
    return path, section


def _section_in(annotation: Any) -> type[Settings] | None:
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)
