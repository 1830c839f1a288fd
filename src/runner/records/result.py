"""`result.json`, which says how a job ended and what it measured, and the names of its files."""

import json
import pkgutil
import re
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_serializer, model_validator

from runner.core.errors import UserError
from runner.core.events import Event, code_of_text
from runner.core.files import written_aside
from runner.records.facts import Facts

Status = Literal["finished", "gate_failed", "failed", "skipped", "killed", "interrupted"]
Metrics = dict[str, int | float]

SCORED = ("finished", "gate_failed")  # the statuses of a job that ran to its end
RESULT_FILE = "result.json"
CONFIG_FILE = "config.yaml"
LOG_FILE = "job.log"
MEMORY_FILE = "memory.csv"
TRAINED_ROWS_FILE = "trained_rows.npz"
UNSENT_FILE = "unsent.json"  # the points of curves that the MLflow store missed
ANSWERS_FILE = "answers.csv"
CLASSES_FILE = "classes.csv"
CHANGES_FILE = "changed_rows.csv"
TO_LABEL_FILE = "rows_to_label.csv"
PAGE_FILE = "report.html"
FINDINGS_FILES = (ANSWERS_FILE, CLASSES_FILE, CHANGES_FILE, TO_LABEL_FILE, PAGE_FILE)
TIMED_INPUTS_FILE = "timed_inputs.npz"
IR_FILE = "openvino_model.xml"
GRAPH_FILES = "openvino_*model.xml"  # that one, or those of an encoder and a decoder
MODEL_FOLDER = "model"
BASELINE_FOLDER = "baseline"
TORCH_FOLDER = "torch"
NOT_APPLIED_FILE = "not_applied.json"  # in TORCH_FOLDER: the algorithms that only another form had
SERVING_FILE, SERVING_FORMAT = "serving.json", 1  # in a logged MLflow model
COMPARISON = re.compile(
    r"(baseline|f32)_.*|.*_drop(_low|_high)?|.*_old_index|speedup.*|score_(shift|rmse)|agreement"
    r"|concordance|cosine_similarity|similarity|kl_divergence|top10_overlap|compression_ratio"
    r"|crossed_rows|equivalent_threshold"
)


class Record(BaseModel):
    """A JSON file that describes its folder."""

    file_name: ClassVar[str]
    advice: ClassVar[str] = ""  # shown when the file cannot be read

    folder: Path = Field(exclude=True)  # not stored, so that the folder can be moved

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        file = Path(folder, cls.file_name)
        try:
            return cls.model_validate(json.loads(file.read_bytes()) | {"folder": folder})
        except (OSError, ValueError, TypeError) as error:
            reason = getattr(error, "strerror", None) or "it is damaged, or from a later release"
            raise UserError(f"Cannot read {file}: {reason}. {cls.advice}".strip()) from error

    @classmethod
    def is_in(cls, folder: Path) -> bool:
        """Whether the folder has this record, and not just someone else's file of that name."""
        try:
            return {"format", "overrides"} <= cls.load(folder).model_fields_set
        except UserError:
            return False

    def save(self) -> None:
        with written_aside(self.folder / self.file_name) as aside:
            aside.write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")


class Result(Record):
    """How a job ended, and what it measured.

    Example:
        result = runner.run(["model=distilbert", "algorithm=quantization"])
        print(result.quality_metric["name"], result.metrics["quality_drop"], result.folder)
    """

    file_name = RESULT_FILE
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    format: Literal[1] = 1
    status: Status
    error: str | None = None
    overrides: list[str] = []
    mlflow_run_id: str | None = None
    reused: list[str] = []
    facts: Facts = Field(default_factory=Facts, alias="environment")
    quality_metric: dict[str, Any] | None = None  # its name, and greater_is_better
    metrics: Metrics = {}
    warnings: list[str] = []
    warning_codes: list[str] = []  # one for each warning
    files: dict[str, str] = {}  # the digest of each file that the job wrote, by its relative path

    @model_validator(mode="after")
    def _complete_an_older_file(self) -> Self:
        if len(self.warning_codes) != len(self.warnings):
            self.warning_codes = list(map(code_of_text, self.warnings))
        if self.quality_metric is None and not self.is_the_reference:
            self.quality_metric, quality = _implied_quality(self.metrics)
            self.metrics = quality | self.metrics
        return self

    @field_serializer("facts")
    def _store_the_stated_facts(self, facts: Facts) -> dict[str, Any]:
        return facts.stated()

    @property
    def environment(self) -> dict[str, Any]:
        """The facts as result.json has them."""
        return self.facts.stated()

    def warn(self, text: str, code: str) -> None:
        self.warnings.append(text)
        self.warning_codes.append(code)

    def take(self, event: Event) -> None:
        """Records what a running job reports."""
        match event["kind"]:
            case "metrics":
                self.metrics |= event["values"]
            case "facts":
                self.facts = Facts.model_validate(self.facts.stated() | event["values"])
            case "quality_metric":
                self.quality_metric = event["values"]
            case "reused":
                self.reused.append(event["name"])
            case "warning":
                self.warn(event["text"], event["code"])
            case "end":
                self.status, self.error = event["status"], event["error"]

    @property
    def is_the_reference(self) -> bool:
        """Whether this is the first model of `runner.evaluate`, which has no baseline."""
        model = self.facts.saved_model
        return model is not None and model == self.facts.reference_model

    def keep_own_figures(self) -> None:
        """Drops what was measured against the model itself. Without labels, the quality was."""
        self.metrics = own_figures(self.metrics)
        if self.quality_metric and needs_a_baseline(self.quality_metric["name"]):
            self.quality_metric = None
            self.metrics.pop("quality", None)
        self.facts = self.facts.without("findings", "changed_rows")

    @property
    def model_folder(self) -> Path:
        """The job's own `model/`, or the saved model that `runner.evaluate` measured."""
        return Path(self.facts.saved_model or self.folder / MODEL_FOLDER)

    def _repr_html_(self) -> str:
        # Found by name, since every stage's cache key covers the code that this module imports.
        return str(pkgutil.resolve_name("runner.report.notebook:job_html")(self))


def needs_a_baseline(metric: str) -> bool:
    return bool(COMPARISON.fullmatch(metric))


def own_figures(metrics: Metrics) -> Metrics:
    return {name: value for name, value in metrics.items() if not needs_a_baseline(name)}


def _implied_quality(scores: Metrics) -> tuple[dict[str, Any] | None, Metrics]:
    """Returns the quality metric and its values for a file from 9f53ffa, which names none."""
    names = [name for name in ("accuracy", "perplexity") if f"baseline_{name}" in scores]
    if not (name := next((name for name in [*names, "agreement"] if name in scores), None)):
        return None, {}
    value, baseline, higher = scores[name], scores.get(f"baseline_{name}", 1), name != "perplexity"
    drop = baseline - value if higher else value / baseline - 1
    quality = {"quality": value, "baseline_quality": baseline, "quality_drop": drop}
    for suffix in ("_drop", "_drop_low", "_drop_high"):
        if name + suffix in scores:
            quality[f"quality{suffix}"] = scores[name + suffix]
    return {"name": name, "greater_is_better": higher}, quality
