import itertools

import numpy as np
import pytest
import tiny
import torch
from running import runtime_logits

from runner import UserError
from runner.measure.latency_table import Curve, Latencies
from runner.measure.saturation import ideal_runtime
from runner.networks.surgery import find_units
from runner.pruning.algorithm import GoalSettings
from runner.pruning.allocation import Options, allocate
from runner.pruning.class_token import keep_only_the_class_token
from runner.pruning.goal import Goal, cut_share
from runner.pruning.smoothed_norms import fold_scales_into_norms
from runner.runtime.openvino import EXACT, Runtime, read_ir
from runner.stages import benchmark, profile


def table(sublayers):
    """Each sublayer takes 2 ms, of which about 1 is there however small it is."""
    curves = {
        units.name: Curve(counts=[0, 1, units.count], milliseconds=[0, 1, 2]) for units in sublayers
    }
    return Latencies(folder=".", baseline_ms=39, rest_ms=1, sublayers=curves)


@pytest.mark.parametrize("seed", range(10))
def test_no_other_choice_within_the_budget_loses_less(seed):
    random = np.random.default_rng(seed)
    losses, costs = np.sort(random.random((4, 4)))[:, ::-1], np.sort(random.random((4, 4)))
    budget = costs.sum(0).mean()
    counts = allocate(
        [Options(np.arange(4), *pair, False) for pair in zip(losses, costs, strict=True)], budget
    )
    choices = itertools.product(range(4), repeat=4)
    affordable = [one for one in choices if costs[range(4), one].sum() <= budget * 0.999]
    assert costs[range(4), counts].sum() <= budget
    assert losses[range(4), counts].sum() <= min(losses[range(4), one].sum() for one in affordable)


@pytest.mark.parametrize(("against", "target"), [("baseline", 39 / 7.05), ("unpruned", 13 / 7.05)])
def test_a_fixed_cost_makes_whole_sublayers_go(against, target):
    sublayers = find_units(tiny.classifier(layers=3))
    settings = GoalSettings(target_speedup=target, speedup_against=against)
    goal = Goal.of(settings, sublayers, table(sublayers))
    # Equal units, but the earlier sublayers matter a little more.
    losses = [np.linspace(1 - n / 100, 0, units.count + 1) for n, units in enumerate(sublayers)]
    assert goal.counts(losses, 1) == [tiny.HEADS, tiny.NEURONS, tiny.HEADS, 0, 0, 0]
    for units in sublayers[3:]:
        units.keep([], None)
    assert goal.prediction() == {"predicted_speedup": pytest.approx(39 / 7)}


def test_min_sparsity_cuts_further_only_where_the_latency_leaves_too_much():
    def sparsity(least, progress=1):
        sublayers = find_units(tiny.classifier(layers=3))
        settings = GoalSettings(target_speedup=39 / 7.05, min_sparsity=least)
        losses = [np.linspace(1 - n / 100, 0, one.count + 1) for n, one in enumerate(sublayers)]
        counts = Goal.of(settings, sublayers, table(sublayers)).counts(losses, progress)
        for units, count in zip(sublayers, counts, strict=True):
            units.keep(list(range(count)), None)
        return cut_share(sublayers)

    assert 0.1 < sparsity(0) == sparsity(0.1) < 0.75
    assert 0.75 <= sparsity(0.75) < 0.85
    assert 0.375 <= sparsity(0.75, progress=0.5) < 0.75


@pytest.mark.parametrize(
    ("target", "is_bounded"), [(39 / 11.05, False), (39 / 5, True), (99, True)]
)
def test_max_sparsity_stops_a_cut_and_says_so(recorder, target, is_bounded):
    sublayers = find_units(tiny.classifier(layers=3))
    goal = Goal.of(
        GoalSettings(target_speedup=target, max_sparsity=0.4), sublayers, table(sublayers)
    )
    losses = [np.linspace(1 - n / 100, 0, one.count + 1) for n, one in enumerate(sublayers)]
    for units, count in zip(sublayers, goal.counts(losses, 1), strict=True):
        units.keep(list(range(count)), None)
    goal.warn_if_bounded(recorder)
    assert (0.3 if is_bounded else 0.1) < cut_share(sublayers) <= 0.4
    assert ("max_sparsity=0.4" in recorder.warnings) == is_bounded


def test_a_speedup_out_of_reach_names_the_most():
    sublayers = find_units(tiny.classifier(layers=3))
    with pytest.raises(UserError, match=r"would be 19\.5 times as fast"):
        Goal.of(GoalSettings(target_speedup=20), sublayers, table(sublayers))


@pytest.fixture
def steady_clock(monkeypatch):
    """Every stand-in runs, but a busy machine must not decide the test. Each takes 1 to 2 ms."""
    measure = profile.median_latencies_ms

    def steady(*arguments):
        fixed = {"baseline": 39, "f32": 39, "skeleton": 2, "skeleton's head": profile.DEPTH}
        keys = measure(*arguments)
        return {key: fixed.get(key) or profile.DEPTH * (1 + key[1] / key[0].count) for key in keys}

    monkeypatch.setattr(profile, "median_latencies_ms", steady)


@pytest.mark.usefixtures("steady_clock")
@pytest.mark.parametrize(
    ("pruning", "measured", "warns"),
    [("movement_sparsity", 3, True), ("refit_pruning", 4.5, False)],
)
def test_a_job_prunes_by_its_table_and_says_if_the_model_is_slower(
    run_job, deeper_encoder, monkeypatch, pruning, measured, warns
):
    timings = {"baseline": [[measured]], "model": [[1]]}
    monkeypatch.setattr(benchmark, "timings_ms", lambda *arguments: timings)
    outcome = run_job(
        *(deeper_encoder, "benchmark.enabled=true", "algorithm.target_speedup=4"),
        f"algorithm={pruning}",
    )
    stages, metrics = outcome.report.all("stage", "name"), outcome.metrics
    assert stages.index("profile") == stages.index("train") - 1
    assert 4 <= metrics["predicted_speedup"] < 4.5
    assert metrics["parameters"] < metrics["baseline_parameters"]
    assert metrics["accuracy"] > 0.85
    assert ("speedup_missed" in outcome.report.all("warning", "code")) == warns


@pytest.mark.parametrize(("length", "changes"), [("null", True), (24, False)])
def test_the_table_changes_length_between_calls_as_the_timed_rows_do(
    run_job, monkeypatch, length, changes
):
    measure, lengths = profile.median_latencies_ms, set()

    def note_lengths(runtimes, batches, *arguments):
        lengths.update(
            tuple(next(iter(one.values())).shape[1] for one in own) for own in batches.values()
        )
        return measure(runtimes, batches, *arguments)

    monkeypatch.setattr(profile, "median_latencies_ms", note_lengths)
    goal = ("algorithm.target_speedup=1.1", "algorithm.max_sparsity=0.2")
    run_job(
        "algorithm=refit_pruning",
        *goal,
        f"benchmark.sequence_length={length}",
        "benchmark.enabled=false",
        "benchmark.seconds=0.001",
        last_stage="profile",
    )
    (timed,) = lengths  # the baseline and every stand-in get the same
    assert {one != other for one, other in itertools.pairwise(timed)} == {changes}


@pytest.mark.usefixtures("steady_clock")
@pytest.mark.parametrize("family", ["swin", "wav2vec2"])
def test_other_inputs_have_a_table_too(run_job, family_job, family):
    target = ("algorithm.target_speedup=1.5", "algorithm.speedup_against=unpruned")
    outcome = run_job("algorithm=refit_pruning", *target, *family_job(family), last_stage="train")
    unpruned = 39 / (1 + 4 * tiny.layers_of(family))
    assert unpruned * 1.5 <= outcome.metrics["predicted_speedup"] < unpruned * 1.7


@pytest.mark.parametrize("family", ["bert", "distilbert", "vit", "swin"])
def test_the_last_layer_computes_only_the_token_that_is_read(run_job, family_job, family):
    ir = read_ir(
        run_job(
            "algorithm=none", "benchmark.enabled=false", *family_job(family), last_stage="export"
        ).folder
        / "model"
    )
    inputs = {name: values.numpy() for name, values in tiny.inputs(family).items()}
    inputs["token_type_ids"] = np.zeros((3, 17), np.int64)
    before = runtime_logits(Runtime(ir.clone(), EXACT), inputs)
    # Swin averages its tokens.
    assert keep_only_the_class_token(ir) == (family != "swin")
    assert not keep_only_the_class_token(ir)
    shapes = [
        op.get_output_partial_shape(0) for op in ir.get_ops() if op.get_type_name() == "MatMul"
    ]
    assert sum(len(shape) == 3 and shape[1] == 1 for shape in shapes) == 3 * (family != "swin")
    torch.testing.assert_close(runtime_logits(Runtime(ir, EXACT), inputs), before)


def test_smoothing_scales_are_folded_into_the_norms_before_them(run_job):
    job = run_job("algorithm=quantization", "benchmark.enabled=false", last_stage="export")
    ir = read_ir(job.folder / "model")
    inputs = {name: values.numpy() for name, values in tiny.inputs("bert").items()}
    inputs["token_type_ids"] = np.zeros((3, 17), np.int64)
    before = runtime_logits(ideal_runtime(ir.clone()), inputs)
    assert fold_scales_into_norms(ir)
    assert not fold_scales_into_norms(ir)
    # A value on the edge of an int8 step may round the other way, which moves a row.
    assert np.median(np.abs(runtime_logits(ideal_runtime(ir), inputs) - before)) < 1e-4
