import pytest

from runner import Result
from runner.report.console import JobConsole
from runner.report.summary import speed_verdict


@pytest.mark.parametrize(
    ("speedup", "words"), [(3, "3.00x as fast"), (1.02, "no faster"), (0.6, "slower")]
)
def test_speed_is_told_as_it_is(speedup, words):
    assert speed_verdict(speedup).startswith(words)


def test_each_speedup_says_what_it_is_against(run_job, configure, tmp_path, capsys):
    result = Result(
        status="finished",
        folder=tmp_path,
        metrics=run_job("algorithm=none").metrics | {"speedup": 2, "speedup_vs_f32": 3.2},
        environment={"baseline_precision": "bf16", "threads": 2},
        warnings=["label [/bold] :smile:"],
    )
    JobConsole().conclude(result, configure(), "command")
    printed = capsys.readouterr().out
    assert "2.00x as fast" in printed
    assert "the baseline running in bf16. Against f32: 3.20x as fast." in printed
    assert "label [/bold] :smile:" in printed
