"""What a job states besides its metrics. result.json keeps it under `environment`."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict


class MachineFacts(BaseModel):
    runner: str | None = None  # this package's version
    python: str | None = None
    platform: str | None = None
    host: str | None = None
    cpu: str | None = None
    cores: int | None = None
    cpu_bf16: bool | None = None
    cpu_vnni: bool | None = None
    libraries: dict[str, str] = {}


class SourceFacts(BaseModel):
    """The models and the data that a job started from."""

    task: str | None = None
    saved_task: str | None = None  # that the delivered model is for. None: the same
    data: str | None = None
    eval_digest: str = ""  # equal for jobs whose scores compare
    model_digest: str = ""
    hub_id: str | None = None
    licence: dict[str, Any] = {}  # as the Hub's header has it
    student: str | None = None  # the checkpoint that was trained in the baseline's place
    student_digest: str | None = None
    texts_per_row: int | None = None
    usual_role: str | None = None
    # The two folders that runner.evaluate compared.
    saved_model: str | None = None
    reference_model: str | None = None
    unknown_training_rows: bool = False
    expected_early_share: float | None = None  # of a saved cascade, on its own job's rows


class RecoveryFacts(BaseModel):
    """The KL divergence around the distillation of a language model's compressed weights."""

    steps: int
    before: float
    after: float


class ThresholdPoint(BaseModel):
    """What a cascade does with one threshold, on the rows that were set aside."""

    threshold: float | None  # on the first stage's margin. None: it answers no row
    early_share: float
    drop: float
    bound: float  # the drop's upper confidence bound
    ruins_a_class: bool
    passes: bool


class CascadeFacts(BaseModel):
    metric: str
    by_labels: bool
    budget: float
    confidence: float
    rows: int
    are_new_to_the_baseline: bool
    points: list[ThresholdPoint]
    chosen: ThresholdPoint | None = None  # None: the first stage was left out
    is_promised: bool = True  # False: the second stage alone is not surely within the budget
    reference: Literal["baseline", "second stage"] = "baseline"  # that the budget is measured from
    parameters: int = 0  # of the first stage
    first_stage: str | None = None  # the checkpoint that it was made from. None: it looks rows up


class CompressionFacts(BaseModel):
    """What training, the algorithms and the export chose."""

    finetune_precision: str | None = None
    train_precision: str | None = None
    added_algorithm: str | None = None  # that the job listed by itself
    asked_algorithms: dict[str, Any] | None = None  # where the job ran a substitute for one
    structured_sparsity: bool = True
    activation_targets: list[tuple[str, float]] = []  # each scope, with its share of zeros
    weight_recipe: dict[str, Any] = {}
    recovery: RecoveryFacts | None = None
    overflow_fix: bool | Literal["first_layer"] | None = None
    linear_as_convolution: bool | None = None
    float_attention: bool | None = None
    float_layers: list[str] = []
    tuning_drop: float | None = None
    tuning_rows: int | None = None
    can_saturate: bool | None = None
    float_convolutions: int = 0
    min_length: int | None = None
    learned_tokens: int | None = None
    cascade: CascadeFacts | None = None
    runs_in_genai: bool = False
    estimated_memory_gb: float | None = None
    estimated_disk_gb: float | None = None


class LmEvalTask(BaseModel):
    metric: str
    rows: int


class TuningFacts(BaseModel):
    """How the drop on the tuning rows was estimated."""

    rows: int
    confidence: float
    method: Literal["paired", "made_up"]  # made_up: on queries that are made from the corpus
    tokens_digest: str = ""  # of the rows, as a text model takes them
    are_memorised: bool = False  # the baseline does clearly better on them than on new rows
    is_promised: bool = True  # False: the rows are too few for any bound to be within the gate


class ScoringFacts(BaseModel):
    tuning: TuningFacts | None = None
    engine: str | None = None
    runtime_device: str | None = None
    precision: str | None = None
    threads: int | None = None
    kv_cache_precision: str | None = None
    dynamic_quantization_group_size: int | None = None
    unit_name: str = "rows"
    task_metrics: dict[str, bool] = {}  # whether greater is better
    error_rates: list[str] = []  # the metrics that are fractions, although less is better
    lm_tasks: dict[str, LmEvalTask] = {}
    lm_eval: str | None = None  # that library's version
    changed_rows: int | None = None
    findings: list[str] = []
    gate_doubts: list[str] | None = None  # None: no gate was set


class TimingFacts(BaseModel):
    baseline_precision: str | None = None
    length_unit: str | None = None
    timed_batch_size: int | None = None
    throughput_batch_size: int | None = None
    prompt_tokens: int | None = None
    new_tokens: int | None = None
    static_step: int | None = None
    timing_key: str = ""  # equal for jobs that time the same baseline on the same work
    timed_at: str | None = None


class Facts(TimingFacts, ScoringFacts, CompressionFacts, SourceFacts, MachineFacts):
    """Each part of a job states its own. Only those that were stated are stored."""

    model_config = ConfigDict(extra="allow")  # a file from another release may have more

    def stated(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)

    def without(self, *names: str) -> "Facts":
        kept = {name: value for name, value in self.stated().items() if name not in names}
        return Facts.model_validate(kept)
