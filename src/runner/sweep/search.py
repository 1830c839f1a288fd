"""The recipes that experiment=fastest tries, cheap ones first, and when one is not worth a job."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import yaml

from runner.config import Config, parse
from runner.core.result import CONFIG_FILE, Result
from runner.planning.support import takes
from runner.plugins import registry

BASELINE = "none"


@dataclass(frozen=True)
class Recipe:
    algorithm: str  # an option of the group
    if_passed: str | None = None  # pointless once this milder recipe has missed the gate
    if_missed: str | None = None  # pointless once this faster or cheaper recipe has passed
    # Pointless unless this milder recipe, if it was tried, passed with its whole interval and used
    # at most half of the budget. A pass would otherwise be luck, and would not hold on other rows.
    if_surely_passed: str | None = None
    prunes: bool = False


INT8_RECIPES = (
    Recipe(BASELINE),
    Recipe("quantization"),
    Recipe("quantization_within_gate", if_missed="quantization"),
    Recipe("refit_int8", if_passed="quantization", prunes=True),
    # A bisection, since each of these trains.
    Recipe("prune60_int8", prunes=True),
    Recipe("refit_distil_int8", if_passed="prune60_int8", prunes=True),
    Recipe("prune75_int8", if_passed="prune60_int8", if_missed="refit_distil_int8", prunes=True),
    Recipe("prune45_int8", if_missed="prune60_int8", prunes=True),
)
WEIGHT_RECIPES = (
    Recipe(BASELINE),
    Recipe("int8_weights"),
    Recipe("int4_weights"),
    Recipe("int4_awq", if_missed="int4_weights"),
    Recipe("int4_mixed", if_missed="int4_awq"),
)
# A task lists these in its `search_recipes`, in the order in which to try them, or its own.
SPEED_RECIPES = (
    Recipe("refit_mild_int8", if_passed="quantization", if_missed="refit_int8", prunes=True),
    Recipe("distil_1_5x_int8", if_missed="distil_2x_int8", prunes=True),
    Recipe("distil_2x_int8", if_surely_passed="distil_1_5x_int8", prunes=True),
    Recipe("distil_3x_int8", if_surely_passed="distil_2x_int8", prunes=True),
)
RECIPES = {recipe.algorithm: recipe for recipe in INT8_RECIPES + WEIGHT_RECIPES + SPEED_RECIPES}


def recipes_for(config: Config) -> tuple[list[str], list[str]]:
    """Returns the algorithms to try, and the overrides that the gate and the objective need."""
    from runner.models.checkpoint import find_checkpoint
    from runner.stages.data import recognising_tasks
    from runner.sweep.quiet_job import open_quietly

    checkpoint, gate = find_checkpoint(config.model), config.gate
    name = config.model.task or recognising_tasks(checkpoint)[0]
    takes_int8 = takes(registry.load("algorithm", "quantization"), name)
    recipes = list(INT8_RECIPES if takes_int8 else WEIGHT_RECIPES)
    task = registry.load("task", name)
    if task.search_recipes:  # its data decides whether it is the task, and what its gate is
        task = open_quietly(config, config.output_dir).task
    if task.search_recipes:
        recipes = [recipe for recipe in recipes if not recipe.prunes]
        recipes += map(_recipe, task.search_recipes)
    can_prune = checkpoint.family_name in registry.names("family")
    limits = [] if gate.drop_limits or gate.floors else task.default_gate.split()
    if config.benchmark.batch_size == "auto":  # pruning aims at the batches that are timed
        sizes = {"latency": 1, "throughput": task.throughput_batch_size}
        if (size := sizes.get(config.search.objective)) not in (None, task.timed_batch_size):
            limits.append(f"benchmark.batch_size={size}")
    return [recipe.algorithm for recipe in recipes if can_prune or not recipe.prunes], limits


def _recipe(algorithm: str) -> Recipe:
    """A task's own recipe is tried whatever became of the others."""
    return RECIPES.get(algorithm) or Recipe(algorithm, prunes=True)


def recipe_of(overrides: Sequence[str]) -> str | None:
    chosen = (one.removeprefix("algorithm=") for one in overrides if one.startswith("algorithm="))
    return next(chosen, None)


def reason_to_skip(
    overrides: Sequence[str], others: Sequence[Result], seconds_left: float
) -> str | None:
    recipe = _recipe(str(recipe_of(overrides)))
    by_recipe = {recipe_of(result.overrides): result for result in others}
    if recipe.algorithm == BASELINE:
        return None
    if (baseline := by_recipe.get(BASELINE)) and baseline.status == "failed":
        return "The baseline failed, so there is nothing to compare with."
    if (milder := by_recipe.get(recipe.if_passed or "")) and milder.status == "gate_failed":
        return f"Not tried, since {recipe.if_passed} is milder and missed the gate."
    if (milder := by_recipe.get(recipe.if_surely_passed or "")) and _is_close_to_the_gate(milder):
        outcome = "missed" if milder.status == "gate_failed" else "came close to"
        return f"Not tried, since {recipe.if_surely_passed} is milder and {outcome} the gate."
    better = RECIPES.get(recipe.if_missed or "")
    while better:
        if better.algorithm in by_recipe and by_recipe[better.algorithm].status == "finished":
            return f"Not needed, since {better.algorithm} passed the gate."
        better = RECIPES.get(better.if_missed or "")
    trainings = [
        one.metrics.get("time/train", 0) - one.metrics.get("time/teacher", 0) for one in others
    ]
    if seconds_left <= (max(trainings, default=0) if recipe.prunes else 0):
        return "There is too little time left for it. Raise search.minutes."
    return None


def _is_close_to_the_gate(result: Result) -> bool:
    if result.status != "finished":
        return result.status == "gate_failed"
    gate = parse(Config, yaml.safe_load((result.folder / CONFIG_FILE).read_bytes())).gate
    return any(
        max(result.metrics.get(f"{name}_high", math.inf), 2 * result.metrics[name]) > limit
        for name, limit in gate.drop_limits.items()
    )
