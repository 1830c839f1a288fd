"""The one context object that stages get."""

import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runner.cache import Cache, cache_key
from runner.config import Config
from runner.core import digests
from runner.core.events import Reporter
from runner.measure.parity import Gap
from runner.planning.plan import Plan
from runner.plugins import Backend, Checkpoint, Conversion, Stage, Task, TaskModel, registry
from runner.records.result import MODEL_FOLDER, Metrics
from runner.runtime.predictor import Predictor


@dataclass
class Job:
    plan: Plan
    folder: Path
    cache: Cache
    reporter: Reporter
    # By the name of each stage that has run.
    outputs: dict[str, Path] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)
    metrics: Metrics = field(default_factory=dict)
    export_gaps: list[Gap] = field(default_factory=list)  # one for each link from torch to the IR
    task_metrics: dict[str, bool] = field(default_factory=dict)  # whether greater is better
    float_models: set[Path] = field(default_factory=set)  # the saved ones that are not compressed
    # Where several models are timed together, each one that has its own preprocessor.
    students: dict[str, TaskModel] = field(default_factory=dict)
    # Set by the data stage.
    task: Task = field(init=False)
    task_name: str = field(init=False)
    backend: Backend = field(init=False)
    baseline_checkpoint: Checkpoint = field(init=False)
    baseline: TaskModel = field(init=False)
    # These are the baseline's, unless another model is delivered in its place.
    checkpoint: Checkpoint = field(init=False)
    model: TaskModel = field(init=False)

    @property
    def config(self) -> Config:
        return self.plan.config

    @property
    def predictor(self) -> Predictor:
        """The predictor of the model that is delivered."""
        return self.model.predictor

    @property
    def ir_folder(self) -> Path:
        """The folder of the IR that is scored and timed."""
        return self.checkpoint.ir_folder or self.folder / MODEL_FOLDER

    @property
    def is_compressed(self) -> bool:
        saved = self.checkpoint.ir_folder
        return saved not in self.float_models if saved else bool(self.plan.algorithms)

    @property
    def baseline_is_compressed(self) -> bool:
        """Only a saved model that `runner.evaluate` compares with can be."""
        return self.baseline_checkpoint.ir_folder not in (None, *self.float_models)

    @property
    def is_the_reference(self) -> bool:
        """Whether the model is its own baseline, as the first one of `runner.evaluate` is."""
        return self.config.evaluation.reference == Path(self.config.model.id)

    @property
    def fine_tunes(self) -> bool:
        return self.baseline.needs_new_head or self.config.finetune.enabled is True

    @property
    def trains(self) -> bool:
        return self.fine_tunes or bool(self.plan.training)

    @property
    def timed_batch_size(self) -> int:
        size = self.config.benchmark.batch_size
        return self.predictor.timed_batch_size if size == "auto" else size

    @property
    def drop_limits(self) -> dict[str, float]:
        """The gate's limits, by the metric that each one bounds."""
        limits = self.config.gate.drop_limits
        if "quality_drop" in limits:
            limits |= dict.fromkeys(self.task.scoring.further_drops, limits["quality_drop"])
        return limits

    def stage(self, name: str) -> Any:
        """Returns the stage of this name, or the one that the task runs in its place."""
        overrides = self.task.stage_overrides if hasattr(self, "task") else {}
        return registry.load("stage", overrides.get(name, name))()

    def key_for(
        self,
        name: str,
        stage: Stage,
        settings: Mapping[str, Any] | None,
        keys: Mapping[str, str] | None = None,
    ) -> str:
        """Returns a stage's cache key, given the earlier stages' `keys` or else the job's."""
        keys = self.keys if keys is None else keys
        if settings is None:
            return uuid.uuid4().hex  # unique, so that no stage which reads this one is ever reused
        inputs = [keys[source] for source in stage.inputs if source in keys]
        return cache_key(name, inputs, settings, digests.of_code(stage))

    def latest(self, *stages: str) -> str:
        """Returns the last of these stages that has run."""
        return [name for name in stages if name in self.outputs][-1]

    def load_network(self, *stages: str) -> Any:
        """Loads the torch network of the last of these stages that has run."""
        from runner.networks.store import load_network

        folder, trusted = self.outputs[self.latest(*stages)], self.config.model.trust_remote_code
        return load_network(folder, trust_remote_code=trusted, mapped=self.predictor.generates)

    def family_digest(self) -> str:
        """Covers the model's family in a cache key. It is a plugin, so no import leads to it."""
        return repr(registry.family(self.checkpoint.family_name))

    def open_backend(self, name: str, predictor: Predictor) -> Backend:
        conversion = Conversion(
            predictor.export_task,
            predictor.synthetic_inputs(2, predictor.probe_lengths[1], padded=True),
            has_length=predictor.length_unit is not None,
            device=self.config.device,
            trust_remote_code=self.config.model.trust_remote_code,
            generates=predictor.generates,
            stateful=predictor.generates and self.config.model.stateful,
            output_names=predictor.output_names,
        )
        return registry.load("backend", name).for_model(conversion, predictor)

    def stored(self, name: str, settings: Mapping[str, Any], write: Callable[[Path], None]) -> Path:
        """Returns a cached folder that `write` fills once for these settings and its own code."""
        entry = self.cache.fetch(cache_key(name, settings, digests.of_code(write)), write)
        if entry.reused:
            self.reporter.send({"kind": "reused", "name": name})
        return entry.folder
