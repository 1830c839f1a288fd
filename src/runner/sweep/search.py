"""The recipes that experiment=fastest tries, cheap ones first, and when one is not worth a job."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import yaml

from runner.config import Config, parse
from runner.core import hardware
from runner.planning.recipes import FLOAT, INT8
from runner.planning.support import takes
from runner.plugins import Checkpoint, Task, registry
from runner.records.result import CONFIG_FILE, Result
from runner.records.sweep import MORE_TIME
from runner.report.rows import can_ship

BASELINE, PLAIN_INT8 = "none", "quantization"
STUDENT, IMAGE_STUDENT = "student_int8", "image_student_int8"
CASCADE = "cascade_int8"
WORTHWHILE_INT8_SPEEDUP = 1.15
FEWEST_CASCADE_ROWS = 2000  # with fewer, too few are set aside to promise any threshold
PRUNINGS_REACH = 4  # times plain int8's speed. No pruning recipe aims higher


@dataclass(frozen=True)
class Recipe:
    algorithm: str  # an option of the group
    if_passed: str | None = None  # pointless once this milder recipe has missed the gate
    if_missed: tuple[str, ...] = ()  # pointless once one of these faster recipes has passed
    # Pointless unless this milder recipe, if it was tried, passed with its whole interval and used
    # at most half of the budget. A pass would otherwise be luck, and would not hold on other rows.
    if_surely_passed: str | None = None
    prunes: bool = False


PLAIN_RECIPES = (
    Recipe(BASELINE),
    Recipe(PLAIN_INT8),
    Recipe("quantization_within_gate", if_missed=(PLAIN_INT8,)),
)
MERGING_RECIPES = (
    Recipe("merge_refit_int8", prunes=True),
    Recipe("merge_int8", if_missed=("merge_refit_int8",), prunes=True),
)
PRUNING_RECIPES = (
    Recipe("refit_int8", if_passed=PLAIN_INT8, if_missed=("merge_int8",), prunes=True),
    Recipe(STUDENT, prunes=True),
    Recipe(IMAGE_STUDENT, if_missed=("merge_refit_int8",), prunes=True),
    # A bisection, since each of these trains.
    Recipe("prune60_int8", if_missed=(STUDENT, IMAGE_STUDENT, "merge_int8"), prunes=True),
    Recipe("refit_distil_int8", "prune60_int8", ("merge_int8",), prunes=True),
    Recipe("prune75_int8", "prune60_int8", ("refit_distil_int8", STUDENT), prunes=True),
    Recipe("prune45_int8", if_missed=("prune60_int8",), prunes=True),
)
WEIGHT_RECIPES = (
    Recipe(BASELINE),
    Recipe("int8_weights"),
    Recipe("int4_weights"),
    Recipe("int4_awq", if_missed=("int4_weights",)),
    Recipe("int4_mixed", if_missed=("int4_awq",)),
)
# A task lists these in its `recipes.search`, in the order in which to try them, or its own.
TASK_RECIPES = (
    Recipe(CASCADE),
    Recipe("int4_distilled", if_missed=("int4_awq",)),
    Recipe("refit_mild_int8", if_passed="quantization", if_missed=("refit_int8",), prunes=True),
    Recipe("distil_1_5x_int8", if_missed=("distil_2x_int8",), prunes=True),
    Recipe("distil_2x_int8", if_surely_passed="distil_1_5x_int8", prunes=True),
    Recipe("distil_3x_int8", if_surely_passed="distil_2x_int8", prunes=True),
)
RECIPES = {
    recipe.algorithm: recipe
    for recipes in (PLAIN_RECIPES, MERGING_RECIPES, PRUNING_RECIPES, WEIGHT_RECIPES, TASK_RECIPES)
    for recipe in recipes
}


def recipes_for(config: Config, *, is_timed_here: bool = True) -> tuple[list[str], list[str]]:
    """Returns the algorithms to try, and the overrides that the gate and the objective need."""
    from runner.checkpoints.finding import find_checkpoint
    from runner.planning.support import recognising_tasks
    from runner.sweep.quiet_job import open_quietly

    checkpoint, gate = find_checkpoint(config.model), config.gate
    name = config.model.task or recognising_tasks(checkpoint)[0]
    task: Task | type[Task] = registry.load("task", name)
    takes_int8 = takes(registry.load("algorithm", PLAIN_INT8), name)
    cascades = []
    if takes_int8 and (task.recipes.search or _may_cascade(config, name)):
        # Its data decides whether it is the task, and what its gate is.
        job = open_quietly(config, config.output_dir)
        task, rows = job.task, len(job.baseline.train_examples)
        if _may_cascade(config, job.task_name) and rows >= FEWEST_CASCADE_ROWS:
            cascades = [CASCADE]
    limits = [] if gate.drop_limits or gate.floors else task.scoring.default_gate.split()
    if config.benchmark.batch_size == "auto":  # pruning aims at the batches that are timed
        predictor = task.predictor_class
        sizes = {"latency": 1, "throughput": predictor.throughput_batch_size}
        if (size := sizes.get(config.search.objective)) not in (None, predictor.timed_batch_size):
            limits.append(f"benchmark.batch_size={size}")
    if not takes_int8:
        own = list(task.recipes.search) if config.backend.name == "openvino" else []
        return _names(WEIGHT_RECIPES) + own, limits
    faster = cascades + _faster_recipes(config, task, checkpoint)
    may_lack_vnni = not is_timed_here or hardware.cpu_is_x86_without_vnni()
    if may_lack_vnni and config.search.objective != "size":
        faster = [twin for one in faster for twin in (_in_float(one), one) if twin]
    return _names(PLAIN_RECIPES) + faster, limits


def _may_cascade(config: Config, task: str) -> bool:
    """A cascade is larger than plain int8, and can be timed only on real rows."""
    cascade = registry.load("algorithm", "cascade")
    is_supported = takes(cascade, task) and config.backend.name in (cascade.backends or ())
    is_for_real_rows = config.search.objective != "size" and not config.benchmark.sequence_length
    return is_supported and is_for_real_rows


def _faster_recipes(config: Config, task: Task | type[Task], checkpoint: Checkpoint) -> list[str]:
    names = list(task.recipes.search) or _names(PRUNING_RECIPES)
    merging = registry.load("algorithm", "token_merging")
    is_for_images = task.predictor_class.length_unit is None  # a text task names its own recipes
    can_merge = is_for_images and checkpoint.family_name in (merging.model_types or ())
    if (
        can_merge
        and config.backend.name in (merging.backends or ())
        and config.search.objective != "size"
    ):
        names = _names(MERGING_RECIPES) + names
    if checkpoint.family_name not in registry.names("family"):
        names = [name for name in names if not _recipe(name).prunes]
    wanted = (
        [task.recipes.student] if config.search.student and task.default_student(checkpoint) else []
    )
    names = [name for name in names if name in wanted or name not in (STUDENT, IMAGE_STUDENT)]
    return list(dict.fromkeys(names + wanted))


def _names(recipes: Sequence[Recipe]) -> list[str]:
    return [recipe.algorithm for recipe in recipes]


def _in_float(algorithm: str | None) -> str | None:
    """Returns the same recipe without its quantization, if there is one."""
    has_twin = algorithm in RECIPES and algorithm.endswith(INT8)
    return str(algorithm).removesuffix(INT8) + FLOAT if has_twin else None


def _recipe(algorithm: str) -> Recipe:
    """A task's own recipe is tried whatever became of the others."""
    if algorithm.endswith(FLOAT) and (twin := RECIPES.get(algorithm.removesuffix(FLOAT) + INT8)):
        faster = tuple(filter(None, map(_in_float, twin.if_missed)))
        surely = _in_float(twin.if_surely_passed)
        return Recipe(algorithm, _in_float(twin.if_passed), faster, surely, prunes=True)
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
    is_float = recipe.algorithm in map(_in_float, RECIPES)
    if is_float and _int8_pays(by_recipe.get(PLAIN_INT8)):
        return "Not needed, since int8 is clearly faster than float on this CPU."
    if _in_float(recipe.algorithm) in by_recipe and not _int8_pays(by_recipe.get(PLAIN_INT8)):
        return "Not tried, since plain int8 missed the gate or is hardly faster on this CPU."
    if (milder := by_recipe.get(recipe.if_passed or "")) and milder.status == "gate_failed":
        return f"Not tried, since {recipe.if_passed} is milder and missed the gate."
    if (milder := by_recipe.get(recipe.if_surely_passed or "")) and _is_close_to_the_gate(milder):
        outcome = "missed" if milder.status == "gate_failed" else "came close to"
        return f"Not tried, since {recipe.if_surely_passed} is milder and {outcome} the gate."
    for better in _better_than(recipe):
        if better in by_recipe and by_recipe[better].status == "finished":
            return f"Not needed, since {better} passed the gate."
    if recipe.prunes and (gain := _cascades_gain(by_recipe)) >= PRUNINGS_REACH:
        return f"Not needed, since the cascade is {gain:.0f} times as fast as plain int8."
    trainings = [
        one.metrics.get("time/train", 0) - one.metrics.get("time/teacher", 0) for one in others
    ]
    if seconds_left <= (max(trainings, default=0) if recipe.prunes else 0):
        return f"There is too little time left for it. {MORE_TIME}"
    return None


def _better_than(recipe: Recipe) -> Iterator[str]:
    for name in recipe.if_missed:
        yield name
        yield from _better_than(_recipe(name))


def _cascades_gain(by_recipe: Mapping[str | None, Result]) -> float:
    """Returns the speed of a cascade that passed the gate over plain int8's, or else 0."""
    plain, cascade = by_recipe.get(PLAIN_INT8), by_recipe.get(CASCADE)
    if not (plain and cascade and "speedup" in plain.metrics and can_ship(cascade)):
        return 0
    return cascade.metrics.get("speedup", 0) / plain.metrics["speedup"]


def _int8_pays(plain: Result | None) -> bool:
    if plain is None or plain.status != "finished":
        return False
    return plain.metrics.get("speedup_vs_fastest", 0) >= WORTHWHILE_INT8_SPEEDUP


def _is_close_to_the_gate(result: Result) -> bool:
    if result.status != "finished":
        return result.status == "gate_failed"
    gate = parse(Config, yaml.safe_load((result.folder / CONFIG_FILE).read_bytes())).gate
    return any(
        max(result.metrics.get(f"{name}_high", math.inf), 2 * result.metrics[name]) > limit
        for name, limit in gate.drop_limits.items()
    )
