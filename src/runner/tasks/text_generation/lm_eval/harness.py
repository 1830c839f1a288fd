"""Every use of lm-eval: loading its tasks, and having a saved model answer them."""

import random
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import datasets
import lm_eval
import numpy as np
import torch
import yaml
from lm_eval.api.model import LM
from lm_eval.tasks import TaskManager

from runner.config import TASK_PREFIX, EvaluationConfig, RuntimeConfig
from runner.core.errors import RunnerError, UserError, suggest
from runner.runtime.openvino import properties
from runner.tasks.text_generation.lm_eval import task_files
from runner.tasks.text_generation.lm_eval.quality import Rows

PYTHON_SEED, OTHER_SEED = 0, 1234  # lm-eval's own
# answer(kind, requests), where the kind is the name of a method of lm-eval's models.
Answer = Callable[[str, Sequence[Any]], list[Any]]


@dataclass
class Suite:
    """What gets one score: a task, or a group whose score is the mean over its tasks."""

    name: str  # of its metric
    tasks: dict[str, Any]
    group: Any = None
    rows: int = field(init=False, default=0)


def load_suites(settings: EvaluationConfig) -> list[Suite]:
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # even a local file would be reported
    suites: dict[str, Suite] = {}
    for given in settings.tasks:
        for source in task_files.task_files(Path(given)) if Path(given).is_absolute() else [given]:
            with naming_faults_in(source):
                found = _suites_of(_load(source))
            for suite in found:
                if suites.setdefault(suite.name, suite) is not suite:
                    raise UserError(f"evaluation.tasks has {suite.name} twice. Keep or rename one.")
                with naming_faults_in(source):
                    suite.rows = sum(_prepare(task, settings) for task in suite.tasks.values())
    return list(suites.values())


@contextmanager
def naming_faults_in(source: object) -> Iterator[None]:
    """A task's data, templates and functions are the user's, and can raise anything."""
    try:
        yield
    except (RunnerError, MemoryError):
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:300].rstrip(".")
        advice = "Check its settings, and the data that it names."
        if not isinstance(source, Path):
            advice = "If its data cannot be downloaded here, name a local task file instead."
        raise UserError(
            f"lm-eval cannot run {source}: {type(error).__name__}: {reason}. {advice}"
        ) from error


@cache
def _manager(*, built_in: bool, folder: Path | None = None) -> Any:
    """Listing lm-eval's own tasks takes seconds, so a local task does without them."""
    return TaskManager(include_defaults=built_in, include_path=folder)


def _load(source: str | Path) -> Any:
    if isinstance(source, str):
        if source not in (known := _manager(built_in=True).all_tasks):
            raise UserError(
                f"lm-eval has no task named {source}, and there is no such file. "
                f"{suggest(source, known)[:300]}"
            )
        return _manager(built_in=True).load([source])
    if task_files.is_yaml(source):
        with chdir(task_files.data_folder(source, Path.cwd())):
            described = yaml.load(source.read_bytes(), yaml.BaseLoader)
            if group := described.get("group"):
                # Its tasks may be lm-eval's own, or in the files beside it.
                beside = _manager(built_in=False, folder=source.parent).all_subtasks
                is_local = all(member in beside for member in described.get("task", ()))
                return _manager(built_in=not is_local, folder=source.parent).load([group])
            return _manager(built_in=False).load([str(source)])
    settings, rows = task_files.read_rows(source)
    data = datasets.DatasetDict(test=datasets.Dataset.from_list(rows))
    own = {"task": source.stem, "test_split": "test", "custom_dataset": lambda **_: data}
    return _manager(built_in=False).load([settings | own])


def _suites_of(loaded: Any) -> list[Suite]:
    left, suites = dict(loaded["tasks"]), []
    for name, group in loaded["groups"].items():  # a group comes before those inside it
        members = [task.task_name for task in group.get_all_tasks()]
        if group.aggregate_metric_list and all(member in left for member in members):
            suites.append(Suite(_metric_name(name), {one: left.pop(one) for one in members}, group))
    return suites + [Suite(_metric_name(name), {name: task}) for name, task in left.items()]


def _metric_name(name: str) -> str:
    return TASK_PREFIX + _plain(name)


def _plain(name: str) -> str:
    """MLflow takes few other characters in a metric's name."""
    return re.sub(r"[^\w-]+", "_", name)


def _prepare(task: Any, settings: EvaluationConfig) -> int:
    """Sets the task up as lm-eval's command does, and returns how many rows it will score."""
    if (runs_code := getattr(task, "UNSAFE_CODE", False)) or getattr(task, "MULTIMODAL", False):
        cause = "runs the code that a model writes" if runs_code else "needs more than text"
        raise UserError(f"The task {task.task_name} {cause}. Take it out of evaluation.tasks.")
    own = task.get_config("num_fewshot")
    shots = own if own == 0 or settings.num_fewshot is None else settings.num_fewshot
    task.set_config(key="num_fewshot", value=shots or 0)
    task.set_fewshot_seed(seed=OTHER_SEED)
    task.build_all_requests(limit=1)  # finds a broken template now
    return min(len(task.eval_docs), settings.max_task_rows or len(task.eval_docs))


class _Answering(LM):
    def __init__(self, answer: Answer) -> None:
        super().__init__()
        self._answer = answer

    def loglikelihood(self, requests: Sequence[Any]) -> list[Any]:
        return self._answer("loglikelihood", requests)

    def loglikelihood_rolling(self, requests: Sequence[Any]) -> list[Any]:
        return self._answer("loglikelihood_rolling", requests)

    def generate_until(self, requests: Sequence[Any]) -> list[Any]:
        return self._answer("generate_until", requests)


def run_suite(suite: Suite, answer: Answer, limit: int | None) -> dict[str, Rows]:
    """Returns each of the suite's metrics, with the one that stands for the suite first."""
    random.seed(PYTHON_SEED)
    np.random.seed(OTHER_SEED)
    torch.manual_seed(OTHER_SEED)
    for task in suite.tasks.values():
        task.set_fewshot_seed(seed=OTHER_SEED)
    groups = [suite.group, *suite.group.get_all_groups()] if suite.group else []
    chosen = {"tasks": suite.tasks, "groups": {group.name: group for group in groups}}
    found = lm_eval.evaluate(_Answering(answer), chosen, limit=limit, bootstrap_iters=0)
    (name, first), *_ = suite.tasks.items()
    scores, metrics = found["results"][suite.group.name if suite.group else name], {}
    for key, value in scores.items():
        metric, _, kept_by = key.partition(",")
        if kept_by and not metric.endswith("_stderr"):
            samples = (sample for task in suite.tasks for sample in found["samples"][task])
            values = [one[metric] for one in samples if one["filter"] == kept_by and metric in one]
            title = metric if kept_by == "none" else f"{metric}_{kept_by}"
            higher = first.higher_is_better().get(metric) is not False
            aggregate = first.aggregation().get(metric, np.mean)
            metrics[_plain(title)] = Rows(float(value), values, aggregate, higher)
    if not metrics:
        raise UserError(f"{suite.name} gives no score. Add a metric_list to its task file.")
    return dict(sorted(metrics.items(), key=lambda pair: not pair[1].greater_is_better))


def open_model(
    folder: Path, config: Any, tokenizer: Any, settings: RuntimeConfig, batch_size: int
) -> Any:
    """Opens an IR in optimum-intel, as lm-eval's own `openvino` model does."""
    from lm_eval.models.huggingface import HFLM
    from optimum.intel import OVModelForCausalLM

    options = {"device": settings.device, "ov_config": properties(settings) | {"CACHE_DIR": ""}}
    model = OVModelForCausalLM.from_pretrained(folder, config=config, **options)
    return HFLM(model, backend="causal", tokenizer=tokenizer, batch_size=batch_size)
