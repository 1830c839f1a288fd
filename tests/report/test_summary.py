import re

import pytest

from runner import Result
from runner.planning.plan import make_plan
from runner.report import summary
from runner.report.advice import next_step
from runner.report.card import write_card
from runner.report.console import JobConsole
from runner.report.figures import against_faster_baseline, metric_drop, speed_verdict


@pytest.fixture(scope="module")
def stored_result(run_job):
    """Returns a copy of one job's result, for a test to change."""
    result = run_job("algorithm=none").result
    return lambda: result.model_copy(deep=True)


@pytest.mark.parametrize(
    ("speedup", "words"),
    [(3, "3.00x as fast"), (1.02, "no faster"), (0.4, "slower (2.50x the time)")],
)
def test_speed_is_told_as_it_is(speedup, words):
    assert speed_verdict(speedup).startswith(words)


@pytest.mark.parametrize(
    ("vs_f32", "shown", "hidden", "against"),
    [(3.2, ("2.00x", "20.00"), "3.20", "bf16"), (1.1, ("1.10x", "11.00"), "2.00x", "f32")],
)
def test_the_speedup_is_against_the_faster_baseline(
    run_job, configure, tmp_path, capsys, vs_f32, shown, hidden, against
):
    timings = {"latency_ms": 10, "baseline_latency_ms": 20, "speedup": 2, "speedup_vs_f32": vs_f32}
    result = Result(
        status="finished",
        folder=tmp_path,
        metrics=run_job("algorithm=none").metrics | timings,
        environment={"baseline_precision": "bf16", "threads": 2},
        warnings=["label [/bold] :smile: \x1b]0;title\x07 \x9b2J"],
    )
    JobConsole().conclude(result, configure(), "command")
    printed = capsys.readouterr().out
    assert all(figure in printed for figure in shown)
    assert hidden not in printed
    assert f"against the baseline running in {against}, which is faster" in printed
    assert r"label [/bold] :smile: \x1b]0;title\x07 \x9b2J" in printed


def test_a_language_models_timings_are_against_the_faster_baseline():
    first_token = {"baseline_first_token_ms": 90, "f32_first_token_ms": 60}
    rates = {"baseline_tokens_per_second": 10, "speedup": 4, "speedup_vs_f32": 2}
    shown = against_faster_baseline(first_token | rates)
    assert (shown["baseline_first_token_ms"], shown["baseline_tokens_per_second"]) == (60, 20)


def test_the_summary_says_which_way_the_quality_moved(stored_result, configure):
    result = stored_result()
    result.metrics |= {"accuracy": 0.85, "baseline_accuracy": 0.9}
    result.metrics |= {"quality_drop": 0.05, "quality_drop_low": -0.01, "quality_drop_high": 0.08}
    assert ["Accuracy", "90.00%", "85.00%", "drop of 5.00 points"] in summary.comparison(result)
    sentence = (
        "Accuracy shows a drop of 5.00 points. The 95% interval runs from a gain of 1.00 points "
        "to a drop of 8.00 points."
    )
    assert sentence in summary.notes(result, configure())


@pytest.mark.parametrize(("speedup", "is_recommended"), [(1.09, False), (1.5, True)])
def test_the_summary_points_to_static_shapes_only_if_the_card_shows_them(
    run_job, configure, speedup, is_recommended
):
    result = run_job("algorithm=none").result
    result.metrics |= {"static_speedup": speedup, "static_latency_ms": 2}
    write_card(result, configure())
    card = (result.model_folder / "README.md").read_text()
    notes = " ".join(summary.notes(result, configure()))
    assert ("## Static shapes" in card) == is_recommended
    assert ("static shapes" in notes) == is_recommended
    assert all(line in ("```", "```python") for line in card.splitlines() if "```" in line)


def test_a_saved_models_summary_assumes_nothing_of_its_card_or_its_baseline(configure, tmp_path):
    metrics = {"static_speedup": 2, "latency_ms": 1, "speedup": 1, "speedup_vs_f32": 1}
    result = Result(status="finished", metrics=metrics, folder=tmp_path)
    result.take(
        {
            "kind": "facts",
            "values": {"saved_model": "theirs", "baseline_precision": "f32", "threads": 1},
        }
    )
    static, timing = summary.notes(result, configure())
    assert "docs/short-rows.md" in static
    assert timing.endswith("with 1 thread, against the baseline with float layers in f32.")


@pytest.mark.parametrize(
    "rewritten", [pytest.param(True, marks=pytest.mark.crashes_with_amx), False]
)
def test_the_card_tells_of_the_crash_with_amx(run_job, rewritten):
    job = run_job("algorithm=quantization", f"algorithm.linear_as_convolution={rewritten}")
    assert ("may_crash_with_amx" in job.result.warning_codes) == rewritten
    assert ("AMX" in (job.folder / "model/README.md").read_text()) == rewritten


def test_a_taggers_agreement_is_named_as_the_f1_that_it_is(configure, tmp_path):
    result = Result(status="finished", metrics={"agreement": 0.917}, folder=tmp_path)
    result.facts.task = "token_classification"
    assert summary.notes(result, configure()) == [
        "The two models' entities agree with an F1 of 91.7%."
    ]


@pytest.mark.parametrize(
    ("algorithm", "metrics", "advice"),
    [
        ("quantization", {}, "algorithm=quantization_within_gate gate.max_quality_drop=0.02"),
        ("quantization_within_gate", {}, "algorithm.max_drop=0.01 algorithm.tuning_samples=1000"),
        ("refit_int8", {"sparsity": 0.4, "train/steps": 0}, "algorithm=prune45_int8"),
        ("prune60_int8", {"sparsity": 0.6, "train/steps": 9}, "algorithm.target_sparsity=0.45"),
        ("refit_distil_int8", {"sparsity": 0.8}, "target_speedup=2.20 algorithm.min_sparsity=0"),
        ("int4_weights", {}, "algorithm=int4_awq"),
    ],
)
def test_a_model_that_loses_too_much_gets_advice_that_can_be_followed(
    configure, tmp_path, algorithm, metrics, advice
):
    job = (f"algorithm={algorithm}", "gate.max_quality_drop=0.02")
    result = Result(status="gate_failed", metrics=metrics | {"quality_drop": 0.03}, folder=tmp_path)
    found = next_step(result, configure(*job))
    assert advice in found
    settings = re.findall(r"algorithm[\w.]*=[\w.]*\w", found.partition(", or")[0])
    assert make_plan(configure(*job[advice.startswith("algorithm=") :], *settings)).algorithms
    result.metrics["quality_drop"] = 0.02
    assert next_step(result, configure(*job)) is None


def test_the_metrics_keep_their_meanings(run_job):
    metrics = run_job("algorithm=none", "benchmark.enabled=true").metrics
    assert metrics["speedup"] == metrics["baseline_latency_mean_ms"] / metrics["latency_mean_ms"]
    assert metrics["speedup_vs_fastest"] == min(metrics["speedup"], metrics["speedup_vs_f32"])


@pytest.mark.parametrize(
    ("name", "before", "after", "change"),
    [
        ("accuracy", 0.9, 0.92, "gain of 2.00 points"),
        ("accuracy", 0.9, 0.9, "the same"),
        ("perplexity", 20, 22, "rise of 10.0%"),
        ("perplexity", 20, 18, "fall of 10.0%"),
        ("task/bleu", 30, 31.5, "gain of 1.50"),
    ],
)
def test_the_table_says_which_way_a_metric_moved(stored_result, name, before, after, change):
    result = stored_result()
    result.metrics |= {name: after, f"baseline_{name}": before}
    result.facts.task_metrics = {name: name != "perplexity"}
    assert summary.comparison(result)[1][-1] == change


def test_one_drop_is_printed_in_one_way():
    assert metric_drop(785 / 800 - 782 / 800, True) == metric_drop(3 / 800, True)
    assert metric_drop(-1e-6, True) == "0.00 points"
