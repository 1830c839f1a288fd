"""Chooses the levers of a search, from those that its task names and its model allows."""

import statistics
from dataclasses import replace
from typing import TYPE_CHECKING

from runner.checkpoints import students
from runner.config import Config
from runner.core.errors import UnsupportedError
from runner.planning.support import check_support, recognising_tasks
from runner.plugins import Route, Task, registry
from runner.records.result import TORCH_FOLDER
from runner.records.search import SearchPlan

if TYPE_CHECKING:
    from runner.job import Job

FEWEST_CASCADE_ROWS = 2000  # with fewer, too few are set aside to promise any threshold
FEWEST_MERGED_TOKENS = 64  # in the mean row. On shorter ones, merging costs what it saves
MEASURED_ROWS = 500


def plan_search(config: Config) -> tuple[SearchPlan, list[str]]:
    """Returns the plan, and the overrides that the gate and the objective need."""
    from runner.checkpoints.finding import find_checkpoint
    from runner.sweep.search.quiet_job import open_quietly

    name = config.model.task or recognising_tasks(find_checkpoint(config.model))[0]
    plugin = registry.load("task", name)
    plan = SearchPlan(minutes=config.search.minutes, is_for_size=config.search.objective == "size")
    if plugin.predictor_class.generates:
        plan.has_tuning_rows, plan.presets = False, list(plugin.recipes.search)
        return plan, _further_overrides(config, plugin)

    job = open_quietly(config, config.output_dir)  # its data decides the task, and the gate
    overrides = _further_overrides(config, job.task)
    plan.presets = list(job.task.recipes.search)
    if not job.task.scoring.has_tuning_rows:
        plan.has_tuning_rows = False
        return plan, overrides
    if not plan.presets:
        plan.routes = list(
            filter(None, (_as_possible(job, one) for one in job.task.recipes.routes))
        )
    # A cascade is larger than plain int8, and can be timed only on real rows.
    is_for_real_rows = not (plan.is_for_size or config.benchmark.sequence_length)
    if job.predictor.length_unit == "tokens":  # to count images would mean reading them all
        plan.training_rows = len(job.baseline.train_examples)
    if is_for_real_rows and _allows(job, "cascade"):
        plan.cascades = plan.training_rows >= FEWEST_CASCADE_ROWS
        plan.confidence = config.tuning.confidence
    plan.can_continue = registry.load("backend", config.backend.name).kept_in != TORCH_FOLDER
    is_timed_singly = job.timed_batch_size == 1 and config.search.objective != "throughput"
    plan.pads_rows = is_for_real_rows and is_timed_singly and config.backend.name == "openvino"
    return plan, overrides


def _further_overrides(config: Config, task: Task | type[Task]) -> list[str]:
    gate = config.gate
    overrides = [] if gate.drop_limits or gate.floors else task.scoring.default_gate.split()
    if config.benchmark.batch_size == "auto":  # pruning aims at the batches that are timed
        predictor = task.predictor_class
        sizes = {"latency": 1, "throughput": predictor.throughput_batch_size}
        if (size := sizes.get(config.search.objective)) not in (None, predictor.timed_batch_size):
            overrides.append(f"benchmark.batch_size={size}")
    return overrides


def _as_possible(job: "Job", route: Route) -> Route | None:
    """Returns the route without the levers that this job lacks, or None if none is left."""
    if route.student:
        name = job.task.default_student(job.checkpoint) if job.config.search.student else None
        if name and route.is_shallow:
            name = students.SHALLOW.get(name)
        if not (name and _allows(job, "distillation")):
            return None
        settings = (f"algorithm.distillation.student={name}", *route.settings)
        return replace(route, settings=settings, can_go_first=_shares_its_inputs(job))
    prunes = route.prunes and _allows(job, "refit_pruning")
    merges = route.merges and _allows(job, "token_merging") and _gains_from_merging(job)
    return replace(route, prunes=prunes, merges=merges) if prunes or merges else None


def _shares_its_inputs(job: "Job") -> bool:
    has_segments = job.baseline.texts_per_row != 2 or students.takes_segments(job.checkpoint)
    return has_segments and bool(students.with_same_tokens(job.checkpoint))


def _allows(job: "Job", name: str) -> bool:
    algorithms = {name: registry.load("algorithm", name)}
    try:
        check_support(algorithms, job.config.backend.name, job.task_name, job.checkpoint)
    except UnsupportedError:
        return False
    return True


def _gains_from_merging(job: "Job") -> bool:
    if job.config.search.objective == "size":
        return False
    if job.predictor.length_unit != "tokens":
        return True
    rows = job.baseline.timed_examples()[:MEASURED_ROWS]
    return statistics.fmean(row.length for row in rows) >= FEWEST_MERGED_TOKENS


def describe(plan: SearchPlan) -> str:
    """Returns the plan in sentences."""
    start = f"The search has {plan.minutes:g} minutes."
    end = "Ctrl-C ends it with the best model so far."
    if not plan.has_tuning_rows:
        presets = ", ".join(plan.presets)
        if len(plan.presets) <= 2:
            return f"{start} It tries {' and '.join(plan.presets)}. {end}"
        return f"{start} It tries these until one after the first passes: {presets}. {end}"
    steps = ["plain int8", *["a cascade"] * plan.cascades, *plan.presets]
    if plan.routes:
        steps.append("a descent that " + ", or else one that ".join(map(_in_words, plan.routes)))
    return (
        f"{start} It tries {', then '.join(steps)}. It chooses on tuning rows, and scores its "
        f"choice on the evaluation rows. {end}"
    )


def _in_words(route: Route) -> str:
    levers = {
        f"starts from a {'shallow' if route.is_shallow else 'narrow'} student": route.student,
        "merges tokens": route.merges,
        "prunes": route.prunes,
        "distils": route.distils,
    }
    return " and ".join(words for words, is_pulled in levers.items() if is_pulled)
