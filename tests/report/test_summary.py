import pytest

from runner import Result
from runner.report.console import JobConsole
from runner.report.figures import against_faster_baseline, speed_verdict


@pytest.mark.parametrize(
    ("speedup", "words"), [(3, "3.00x as fast"), (1.02, "no faster"), (0.6, "slower")]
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


def test_the_metrics_keep_their_meanings(run_job):
    metrics = run_job("algorithm=none").metrics
    assert metrics["speedup"] == metrics["baseline_latency_ms"] / metrics["latency_ms"]
    assert metrics["speedup_vs_fastest"] == min(metrics["speedup"], metrics["speedup_vs_f32"])
