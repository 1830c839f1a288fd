"""Checks a config and lists its stages, quickly enough that a mistake is refused at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from runner.config import Config, parse
from runner.core import devices
from runner.core.errors import UserError
from runner.planning import reference
from runner.planning.algorithms import (
    absolute_if_local,
    algorithm_settings,
    automatic_learning_rate,
)
from runner.planning.support import check_engine, check_support
from runner.plugins import Algorithm, Task, registry

STAGE_ORDER = (
    "data",
    "baseline",
    "baseline_export",
    "profile",
    "train",
    "convert",
    "compress",
    "export",
    "tune",
    "evaluate",
    "benchmark",
    "gate",
)
STAGES_FOR_SAVED_MODELS = ("saved_models", "evaluate", "benchmark", "gate")
CHECKPOINT_FILES = ("config.json", "adapter_config.json", "modules.json")  # its folder has one

PATHS = (
    *(
        "cache.dir",
        "data.path",
        "data.unlabelled",
        "evaluation.reference",
        "gate.reference",
        "model.weights",
        "train.start_from",
    ),
    *("similarity.prompts", "similarity.baseline_answers"),
)


@dataclass(frozen=True)
class Plan:
    config: Config
    training: dict[str, Algorithm]  # these run together
    post_training: dict[str, Algorithm]  # these follow, in order
    assembling: dict[str, Algorithm]  # these work on the exported IR
    stages: list[str]
    expanded: dict[str, Algorithm]  # these run as some of the others

    @property
    def algorithms(self) -> dict[str, Algorithm]:
        return self.training | self.post_training | self.assembling

    @property
    def takes_steps(self) -> bool:
        return any(algorithm.takes_steps for algorithm in self.training.values())

    @property
    def has_teacher(self) -> bool:
        return any(algorithm.uses_unlabelled_rows for algorithm in self.algorithms.values())

    @property
    def student(self) -> tuple[str, str | None] | None:
        """The id and the revision of a checkpoint that is trained in the baseline's place."""
        return next(filter(None, (one.student() for one in self.training.values())), None)

    @property
    def rounds_activations(self) -> bool:
        return any(algorithm.rounds_activations for algorithm in self.algorithms.values())


def resolve(values: Mapping[str, Any], overrides: Sequence[str], cwd: Path) -> Config:
    """Types Hydra's composed values, with absolute paths and each setting under its algorithm."""
    values = dict(values)
    for section in ("model", "cache"):
        if not isinstance(values.get(section), Mapping):
            raise UserError(f"{section} is a section. Set one of its keys, as {section}.KEY=VALUE.")
    if not values["model"].get("id"):
        raise UserError("model.id is not set. Give a hub id or a folder: model.id=my/checkpoint.")
    if values["cache"].get("dir") is None:
        values["cache"] = {**values["cache"], "dir": f"{values.get('output_dir')}/cache"}
    values["algorithm"] = algorithm_settings(values.get("algorithm") or {}, overrides, cwd)
    if isinstance(train := values.get("train"), Mapping) and train.get("learning_rate") == "auto":
        values["train"] = {**train, "learning_rate": automatic_learning_rate(values["algorithm"])}
    config = parse(Config, values).model_dump()

    config["output_dir"] = (cwd / config["output_dir"].expanduser()).resolve()
    for section, key in (name.split(".") for name in PATHS):
        if path := config[section][key]:
            config[section][key] = (cwd / path.expanduser()).resolve()
    if isinstance(file := config["data"]["classes"], Path):
        config["data"]["classes"] = (cwd / file.expanduser()).resolve()
    for section, key in (("data", "id"), ("similarity", "embedder")):
        if name := config[section][key]:
            config[section][key] = absolute_if_local(name, cwd)
    config["evaluation"]["tasks"] = [
        str((cwd / Path(name).expanduser()).resolve()) if _is_a_path(name, cwd) else name
        for name in config["evaluation"]["tasks"]
    ]
    model = config["model"]
    # A folder that happens to be named resnet50 is not meant.
    if not model["source"] or "/" in model["id"] or (cwd / model["id"] / "config.json").exists():
        model["id"] = absolute_if_local(model["id"], cwd)
    if model["task"]:
        model["task"] = model["task"].replace("-", "_")
    return parse(Config, config)


def _is_a_path(task: str, cwd: Path) -> bool:
    """A folder that happens to have the name of one of lm-eval's tasks is not meant."""
    return "/" in task or task.lower().endswith((".yaml", ".yml")) or (cwd / task).is_file()


def make_plan(config: Config) -> Plan:
    _check_sources(config)
    _check_tasks(config)
    if config.tuning.only and not config.tuning.enabled:
        raise UserError("tuning.only=true would score no rows. Say tuning.enabled=true too.")
    reference.check(config.gate)
    registry.load("backend", config.backend.name)
    training: dict[str, Algorithm] = {}
    post_training: dict[str, Algorithm] = {}
    assembling: dict[str, Algorithm] = {}
    expanded: dict[str, Algorithm] = {}
    for name, values in config.algorithm.items():
        plugin = registry.load("algorithm", name)
        algorithm = plugin(parse(plugin.Settings, values, f"algorithm.{name}"))
        for other in set(plugin.excludes) & set(config.algorithm):
            raise UserError(f"{name} and {other} cannot be combined. Take one out of the list.")
        algorithm.check(config)
        if name == "none":
            if len(config.algorithm) > 1:
                raise UserError("none cannot be listed with other algorithms. Take it out.")
        elif algorithm.expand(config.algorithm):
            expanded[name] = algorithm
        elif algorithm.assembles:
            assembling[name] = algorithm
        elif not algorithm.trains:
            post_training[name] = algorithm
        elif post_training:
            raise UserError(
                f"{next(iter(post_training))} is listed before {name}, but runs after all "
                f"training. List {name} first."
            )
        else:
            training[name] = algorithm

    wanted = {
        "profile": any(algorithm.needs_latencies() for algorithm in training.values()),
        "train": training,
        # Untrained, the openvino backend's form is the baseline's IR, which exists already.
        "convert": training or config.backend.name != "openvino",
        "compress": post_training,
        "tune": config.tuning.enabled,
        "evaluate": not config.tuning.only,
        "benchmark": config.benchmark.enabled,
    }
    order: Sequence[str] = _with_extra_stages(config.stages)
    if config.tuning.only:  # a later stage of a plugin may read the scores
        wanted |= {
            name: False for name in order[order.index("evaluate") :] if name in config.stages
        }
    if config.train.start_from and not training:
        raise UserError("train.start_from needs an algorithm that trains. List one, or unset it.")
    if config.evaluation.reference:
        if training or post_training or assembling or config.stages or config.tracking.log_model:
            raise UserError(
                "evaluation.reference only compares saved models. Use python -m runner.evaluate, "
                "and set no algorithm, stages or tracking.log_model."
            )
        order = STAGES_FOR_SAVED_MODELS
    stages = [name for name in order if wanted.get(name, True)]
    plan = Plan(config, training, post_training, assembling, stages, expanded)
    check_engine(config.runtime.engine, config.backend.name)
    if config.runtime.device != "CPU" and config.runtime.engine != "openvino":
        raise UserError("runtime.device is one of OpenVINO's. Leave runtime.engine unset.")
    devices.check_runtime_device(config.runtime.device)
    if config.model.task:
        configure_for_task(plan, config.model.task)
        registry.load("task", config.model.task).check_config(config)
    else:
        check_support(plan.algorithms, config.backend.name, None)
    return plan


def configure_for_task(plan: Plan, task: str) -> None:
    """Refuses algorithms that do not take the task, and lets the others make their choices."""
    for listed, own in registry.load("task", task).recipes.algorithm_overrides.items():
        if listed in plan.training:
            _override(plan, listed, own, task)
    check_support(plan.expanded | plan.algorithms, plan.config.backend.name, task)
    for algorithm in plan.algorithms.values():
        algorithm.configure_for_task(plan.config, registry.load("task", task))


def _override(plan: Plan, listed: str, own: str, task: str) -> None:
    replaced = plan.training.pop(listed)
    if replaced.settings != replaced.Settings():
        raise UserError(f"For {task}, {own} runs in place of {listed}. Unset the latter's keys.")
    plugin = registry.load("algorithm", own)
    algorithm = plugin(plugin.Settings())
    (plan.assembling if plugin.assembles else plan.post_training)[own] = algorithm
    del plan.config.algorithm[listed]
    plan.config.algorithm[own] = algorithm.settings.model_dump(mode="json")
    if not plan.training:
        unneeded = {"train", "convert"} if plan.config.backend.name == "openvino" else {"train"}
        plan.stages[:] = [name for name in plan.stages if name not in unneeded]


def add_distillation(plan: Plan) -> bool:
    """Gives a plan that trains without a teacher the default one. Returns whether it did."""
    if not plan.takes_steps or plan.has_teacher:
        return False
    plugin = registry.load("algorithm", "distillation")
    algorithm = plan.training["distillation"] = plugin(plugin.Settings())
    listed = plan.config.algorithm
    listed["distillation"] = algorithm.settings.model_dump(mode="json")
    for name in plan.post_training | plan.assembling:  # these are listed after all that trains
        listed[name] = listed.pop(name)
    return True


def substitute(plan: Plan, task: Task) -> bool:
    """Puts in the algorithms that another one asks for on this data. Returns whether any came."""
    wanted: dict[str, tuple[str, dict[str, Any]]] = {}
    listed = plan.config.algorithm
    for algorithm in plan.algorithms.values():
        wanted |= algorithm.substitutes(plan.config, task)
    before = list(plan.post_training)
    for name in before if wanted else ():
        algorithm = plan.post_training.pop(name)
        values = listed.pop(name)
        has_defaults = name in wanted and values == algorithm.Settings().model_dump(mode="json")
        if has_defaults and wanted[name][0] not in before:
            name, changes = wanted[name]
            plugin = registry.load("algorithm", name)
            algorithm = plugin(plugin.Settings(**changes))
            algorithm.configure_for_task(plan.config, type(task))
            values = algorithm.settings.model_dump(mode="json")
        plan.post_training[name], listed[name] = algorithm, values
    for name in plan.assembling:  # these stay last
        listed[name] = listed.pop(name)
    return before != list(plan.post_training)


def _check_sources(config: Config) -> None:
    data, model = config.data, Path(config.model.id)
    if data.path and data.id:
        raise UserError(
            f"Both a hub set ({data.id}) and data.path are given. Drop data.path to use the hub's "
            "set, or drop data= and data.id to use your files."
        )
    if not data.id and (data.subset or data.revision):
        raise UserError("data.subset and data.revision belong to a hub set. Set data.id too.")
    if data.id and Path(data.id).is_absolute() and not Path(data.id).exists():
        raise UserError(f"data.id {data.id} does not exist. Give a hub id or a folder.")
    if data.path and not data.path.exists():
        raise UserError(f"data.path {data.path} does not exist. Give a data file or a folder.")
    if data.unlabelled and not data.unlabelled.exists():
        raise UserError(f"data.unlabelled {data.unlabelled} does not exist. Give a file of texts.")
    if isinstance(data.classes, Path) and not data.classes.is_file():
        raise UserError(
            f"data.classes {data.classes} is not a file. Give a file with a class on each line, "
            "or a list: 'data.classes=[billing,delivery]'."
        )
    if config.similarity.prompts and config.similarity.baseline_answers:
        raise UserError(
            "similarity.baseline_answers brings its own prompts. Drop similarity.prompts."
        )
    if config.model.weights and not config.model.weights.is_file():
        raise UserError(f"model.weights {config.model.weights} is not a file. Give a state dict.")
    configs = (model / name for name in CHECKPOINT_FILES)
    if model.is_absolute() and not any(map(Path.is_file, configs)):
        raise UserError(
            f"model.id {model} is not a folder with a config.json. Give the folder that "
            "save_pretrained wrote, or a hub id."
        )


def _check_tasks(config: Config) -> None:
    evaluation = config.evaluation
    if not evaluation.tasks:
        if evaluation.task_is_quality:
            raise UserError(f"evaluation.metric={evaluation.metric} needs evaluation.tasks.")
        return
    if find_spec("lm_eval") is None:
        raise UserError("evaluation.tasks needs lm-eval: pip install 'compression-runner[tasks]'")
    if config.runtime.engine != "openvino":
        raise UserError("evaluation.tasks are scored on OpenVINO. Leave runtime.engine unset.")
    for path in map(Path, evaluation.tasks):
        if path.is_absolute() and not path.exists():
            raise UserError(f"{path} in evaluation.tasks does not exist. Correct the path.")


def _with_extra_stages(extras: Sequence[str]) -> list[str]:
    order = list(STAGE_ORDER)
    for name in extras:
        if name in order:
            raise UserError(f"The stage {name} is in the plan already. Take it out of `stages`.")
        follows = registry.load("stage", name).follows
        if follows not in order:
            raise UserError(
                f"The stage {name} follows {follows}, which is neither built in nor listed "
                f"before it in `stages`. It can follow: {', '.join(order)}."
            )
        position = order.index(follows) + 1
        while position < len(order) and order[position] in extras:
            position += 1
        order.insert(position, name)
    return order
