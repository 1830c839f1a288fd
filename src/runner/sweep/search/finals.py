"""Ends a search: times the best jobs again together, and confirms the winner on test rows."""

import math
import platform
import shlex
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

import numpy as np
import yaml

from runner.cache import Cache
from runner.config import Config, RuntimeConfig, parse
from runner.core import digests
from runner.core.errors import MissingSplitError, UserError
from runner.core.files import scratch_folder
from runner.job import Job
from runner.measure.engines import exact_settings
from runner.plugins import UNLABELLED, Checkpoint, Engine
from runner.records.result import CONFIG_FILE, MODEL_FOLDER, Metrics, Result
from runner.records.sweep import MORE_TIME, TO_MAKE_AGAIN, Sweep
from runner.report.figures import (
    TIMING_NOISE,
    against_faster_baseline,
    f32_is_faster,
    speed_verdict,
)
from runner.report.points import tuning_note, what_it_is
from runner.report.rows import can_ship
from runner.report.summary import origin_notes
from runner.report.timings import timed_again
from runner.runtime.early_exit import answered_early
from runner.runtime.saved_model import SavedModel
from runner.stages.benchmark import Benchmark, model_named
from runner.sweep.search.quiet_job import open_quietly
from runner.sweep.search.run import BASELINE
from runner.tasks.opening import open_baseline

TEST_SPLIT = "test"
SEARCH_KEYS = ("experiment=", "search.", "hydra")
EXACT_BASELINE = "f32"
ON_THEIR_HOSTS = "The jobs ran on other hosts, so each keeps its own ratio to the baseline"
IN_F32 = "The baseline is timed in f32, which is faster on this CPU than OpenVINO's defaults."


def choose_winner(sweep: Sweep, *, times_here: bool = True) -> None:
    """Sets the sweep's `winner`, `finals` and `verdict`.

    Unless it `times_here`, or if a job ran on another host, the jobs' own timings decide.
    """
    passed = [result for result in sweep.results() if can_ship(result)]
    baseline = next((one for one in passed if recipe_of(one.overrides) == BASELINE), None)
    if baseline is None:
        sweep.verdict = ["There is no winner: the baseline failed, or is no better than chance."]
        return
    config = parse(Config, yaml.safe_load((baseline.folder / CONFIG_FILE).read_bytes()))
    objective = config.search.objective
    others = sorted((one for one in passed if one is not baseline), key=partial(_cost, objective))
    finalists = {_name(sweep, one): one for one in [baseline, *others[: config.search.finalists]]}
    base = _name(sweep, baseline)
    job = open_quietly(config, baseline.folder)
    students = {name: _student(job, one) for name, one in finalists.items()}
    job.students = {name: job.task.open_model(one) for name, one in students.items() if one}
    engines = _open_engines(job, finalists, base)
    hosts = {result.facts.host or platform.node() for result in finalists.values()}
    times_here = times_here and hosts == {platform.node()}
    benchmark = job.stage("benchmark") if times_here else None
    if benchmark:
        benchmark.is_early = _early_rows(job, finalists)
        latency, notes = _time_together(job, benchmark, engines, base)
    else:
        latency, notes = _jobs_own_latencies(finalists, base), []
    sweep.finals = {
        name: timed_again(finalists[name].metrics, ms, latency[base] / ms)
        for name, ms in latency.items()
    }

    costs, lines = _final_costs(job, benchmark, engines, finalists, latency)
    winner, better = (
        min(costs, key=costs.__getitem__),
        "smaller" if objective == "size" else "faster",
    )
    reason = f"no job that passed the gate is {better}"
    if costs[base] / costs[winner] < 1 + TIMING_NOISE:
        winner = base
    elif config.gate.drop_limits:
        is_exact = EXACT_BASELINE in engines and job.task.scoring.has_exact_baseline
        judge = EXACT_BASELINE if is_exact else base
        holds, sentence = _confirm(
            job, engines[winner], engines[judge], sweep.finals[winner], students[winner]
        )
        if not holds:
            reason = f"the best job, {winner}, does not hold on the test rows"
            winner = base
        notes.append(sentence)
    result, sweep.winner = finalists[winner], winner
    timed = ", ".join(f"{recipe_of(finalists[n].overrides)} {latency[n]:.2f} ms" for n in latency)
    gain = costs[base] / costs[winner]
    verdict = f"{speed_verdict(gain)} as the baseline"
    if objective == "size":
        verdict = f"it has {1 / gain:.0%} of the baseline's bytes"
    command = [one for one in result.overrides if not one.startswith(SEARCH_KEYS)]
    sweep.verdict = [
        f"The baseline wins (job {base}): {reason}."
        if winner == base
        else f"The winner is {recipe_of(result.overrides)} (job {winner}): {verdict}.",
        f"Timed again together: {timed}." if times_here else f"{ON_THEIR_HOSTS}: {timed}.",
        *_how_it_was_chosen(sweep, result),
        *_out_of_time(sweep),
        *lines,
        *([] if winner == base else _doubts(result.metrics, job.drop_limits)),
        *notes,
        *([] if winner == base else result.facts.findings),
        *origin_notes(result),
        TO_MAKE_AGAIN + shlex.join(command),
    ]


def _early_rows(job: Job, finalists: Mapping[str, Result]) -> np.ndarray | None:
    """Says which rows a cascade answers early, so that it is timed on its true share of them."""
    for name, result in finalists.items():
        if result.metrics.get("early_share"):
            graph, model = SavedModel(result.model_folder).read(), model_named(job, name)
            return answered_early(graph, model.predictor, model.eval_examples, job.config.runtime)
    return None


def _time_together(
    job: Job, benchmark: Benchmark, engines: Mapping[str, Engine], base: str
) -> tuple[dict[str, float], list[str]]:
    """Returns each finalist's latency, and a note if the baseline's is that in f32."""
    latency, _ = benchmark.time(job, engines)
    in_f32 = latency.pop(EXACT_BASELINE, math.inf)
    notes = [IN_F32] if in_f32 < latency[base] else []
    latency[base] = min(latency[base], in_f32)
    return latency, notes


def _jobs_own_latencies(finalists: Mapping[str, Result], base: str) -> dict[str, float]:
    """Each job timed the baseline beside its model, so their ratio holds across hosts."""
    baseline_ms = against_faster_baseline(finalists[base].metrics)["baseline_latency_mean_ms"]
    latency = {name: baseline_ms * _cost("latency", result) for name, result in finalists.items()}
    return latency | {base: baseline_ms}


def _out_of_time(sweep: Sweep) -> list[str]:
    if not sweep.ran_out_of_time:
        return []
    return [f"The search ran out of time, so a better model may exist. {MORE_TIME}"]


def _how_it_was_chosen(sweep: Sweep, winner: Result) -> Iterator[str]:
    """The first two jobs are the baseline and plain int8. Each later one delivers a point."""
    delivered = [result for result in sweep.results()[2:] if result.facts.tuning]
    if winner in delivered:
        yield f"It is {what_it_is(winner)}. {tuning_note(winner)}"
    if delivered and not can_ship(delivered[0]):
        yield (
            "The fastest point within the budget on the tuning rows missed the gate on the "
            "evaluation rows. Those rows have thus ruled out a model, which flatters the winner."
        )


def recipe_of(overrides: Iterable[str]) -> str | None:
    chosen = (one.removeprefix("algorithm=") for one in overrides if one.startswith("algorithm="))
    return next(chosen, None)


def _open_engines(job: Job, finalists: Mapping[str, Result], base: str) -> dict[str, Engine]:
    benchmark = job.stage("benchmark")

    def open_one(name: str, settings: RuntimeConfig) -> Engine:
        engine = job.predictor.open(SavedModel(finalists[name].folder / MODEL_FOLDER), settings)
        benchmark.warm_up(job, engine)
        return engine

    engines = {name: open_one(name, job.config.runtime) for name in finalists}
    # A large model is opened in f32 too only if its own job found that faster.
    may_win = not benchmark.opens_models_sparingly or f32_is_faster(finalists[base].metrics)
    if may_win and (exact := exact_settings(job, engines[base])):
        engines[EXACT_BASELINE] = open_one(base, exact)
    return engines


def _cost(objective: str, result: Result) -> float:
    """Returns what the search keeps low, as a share of the baseline's."""
    metrics = against_faster_baseline(result.metrics)
    if objective == "size":
        return metrics["size_mb"] / metrics["baseline_size_mb"]
    if objective == "throughput" and "throughput" in metrics:
        return metrics["baseline_throughput"] / metrics["throughput"]
    return 1 / metrics["speedup"]


def _final_costs(
    job: Job,
    benchmark: Benchmark | None,
    engines: Mapping[str, Engine],
    finalists: Mapping[str, Result],
    latency: dict[str, float],
) -> tuple[dict[str, float], list[str]]:
    """Returns each finalist's cost and, unless that is its latency, a sentence that lists them."""
    objective = job.config.search.objective
    if objective == "size":
        costs = figures = {name: result.metrics["size_mb"] for name, result in finalists.items()}
    elif objective != "throughput":
        return latency, []
    elif benchmark is None:
        costs = {name: _cost(objective, result) for name, result in finalists.items()}
        return costs | {next(iter(finalists)): 1}, ["The search went by each job's own throughput."]
    else:
        figures, base = benchmark.throughputs(job, engines), next(iter(finalists))
        figures[base] = max(figures[base], figures.pop(EXACT_BASELINE, 0))
        costs = {name: 1 / rate for name, rate in figures.items()}
    unit = "MB" if objective == "size" else job.stage("benchmark").throughput_unit
    listed = (
        f"{recipe_of(finalists[n].overrides)} {one:,.1f} {unit}" for n, one in figures.items()
    )
    return costs, [f"The search went by {objective}: {', '.join(listed)}."]


def _confirm(
    job: Job, model: Engine, baseline: Engine, figures: dict[str, float], student: Checkpoint | None
) -> tuple[bool, str]:
    """Scores the chosen model on the test rows. Returns whether it may win, and a sentence on why.

    No other finalist is scored there: rows that chose between models could confirm none of them.
    """
    test = _test_job(job)
    if isinstance(test, str):
        return True, f"It is not confirmed on rows that the search never saw: {test}"
    if student:
        test.model = test.task.open_model(student)
    with scratch_folder(job.folder) as scratch, Cache(scratch) as test.cache:
        test.keys["baseline_export"] = "finals"
        scores = test.stage("evaluate").score(test, lambda: model, lambda: baseline)
    figures |= {f"test_{name}": value for name, value in scores.items()}
    limits, defects = job.drop_limits, test.reporter.reasons_not_to_ship
    found = f"{_drops(scores, limits)} on {scores['eval_samples']} test {job.task.unit_name}."
    if all(scores[name] <= limit for name, limit in limits.items()) and not defects:
        return True, f"It is confirmed by {found}"
    advice = "The other finalists passed the gate, but only new rows could now confirm one."
    return False, " ".join([f"It is ruled out by {found}", *defects, advice])


def _test_job(job: Job) -> Job | str:
    """Returns the job that scores the test split, or the reason why it cannot run."""
    config = job.config
    if config.evaluation.task_is_quality:
        return "an lm-eval task has only one set of rows."
    data = config.data.model_copy(update={"eval_split": TEST_SPLIT})
    similarity = config.similarity.model_copy(update={"enabled": False})
    gate = config.gate.model_copy(update={"min_similarity": None})
    evaluation = config.evaluation.model_copy(update={"tasks": []})
    changes = {"data": data, "similarity": similarity, "gate": gate, "evaluation": evaluation}
    try:
        test = open_quietly(config.model_copy(update=changes), job.folder)
    except MissingSplitError:
        return "the data has no test split."
    except UserError as error:
        return str(error)
    if len({digests.of_examples(one.baseline.eval_examples) for one in (test, job)}) == 1:
        return "the search itself was scored on the test split."
    is_labelled = job.task.is_labelled
    if test.task.is_labelled != is_labelled:
        return "the test split has no labels." if is_labelled else "only the test split has labels."
    if test.task.labels != job.task.labels:
        return "the test split has other classes."
    if (seen := job.task.row_keys(with_evaluation=True)) is None:
        return "the task cannot tell which of the test rows the search has seen."
    if not test.task.leave_out(seen):
        return "the search has seen every test row."
    open_baseline(test)
    count = sum((label != UNLABELLED) == is_labelled for label in test.task.unit_labels())
    if count < job.task.scoring.fewest_gate_rows:
        return f"only {count} test row(s) can be scored that the search has not seen."
    return test


def _drops(metrics: Metrics, limits: Mapping[str, float]) -> str:
    return " and ".join(
        f"a drop of {metrics[name]:.4f} in {name.removesuffix('_drop').replace('_', ' ')} "
        f"(95% interval {metrics.get(name + '_low', -1):.4f} to "
        f"{metrics.get(name + '_high', 1):.4f})"
        for name in limits
    )


def _doubts(metrics: Metrics, limits: Mapping[str, float]) -> Iterator[str]:
    if share := metrics.get("early_share"):
        yield (
            f"Its speed is a mean. Its first stage answers {share:.0%} of the rows, and the others "
            "are no faster than without it."
        )
    if "similarity" in metrics:
        yield (
            f"Its similarity is {metrics['similarity']:.3f}, on only "
            f"{metrics['similarity_prompts']} prompts. Read its answers.csv before you ship it."
        )
    if limits:
        yield f"It passed the gate with {_drops(metrics, limits)}."
    doubted = {
        limit for name, limit in limits.items() if metrics.get(f"{name}_high", math.inf) > limit
    }
    for limit in sorted(doubted):
        yield f"That is too wide to be sure that it is within {limit}. Score more rows."


def _student(job: Job, result: Result) -> Checkpoint | None:
    """Returns the delivered model of a job with a student, which has its own preprocessor."""
    if not result.facts.student:
        return None
    return SavedModel(result.model_folder).as_checkpoint(job.config.model.trust_remote_code)


def _name(sweep: Sweep, result: Result) -> str:
    return result.folder.relative_to(sweep.folder).as_posix()
