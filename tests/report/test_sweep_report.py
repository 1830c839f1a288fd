import csv

import pytest

from runner import Result
from runner.records.sweep import Sweep
from runner.report.__main__ import main
from runner.report.rows import rows_of
from runner.sweep.timing import _with_speedups

HOSTILE = "=<script>alert(1)</script>[bold]"


@pytest.fixture
def sweep(tmp_path):
    def scores(accuracy, latency, size):
        drop = 0.9 - accuracy
        return {
            **{"accuracy": accuracy, "baseline_accuracy": 0.9, "eval_samples": 100},
            **{
                "accuracy_drop": drop,
                "accuracy_drop_low": drop - 0.01,
                "accuracy_drop_high": drop + 0.01,
            },
            **{"latency_ms": latency, "baseline_latency_ms": 10, "speedup": 10 / latency},
            **{"size_mb": size, "baseline_size_mb": 100},
        }

    jobs = [
        {"status": "finished", "metrics": scores(0.89, 5, 50)},
        {"status": "finished", "metrics": scores(0.88, 12, 20)},
        {"status": "gate_failed", "metrics": scores(0.8, 1, 1), "error": "Accuracy dropped"},
        {"status": "finished", "metrics": scores(0.5, 1, 1), "warnings": ["Do not ship it."]},
        {"status": "killed", "metrics": {"size_mb": 1}, "error": HOSTILE},
    ]
    for number, job in enumerate(jobs):
        (tmp_path / str(number)).mkdir()
        own = f"algorithm.qat={{preset:mixed,start_epoch:{number}}}"
        name = f"model.name={HOSTILE if number == 4 else 'a'}"
        Result(**job, overrides=["seed=1", own, name], folder=tmp_path / str(number)).save()
    (record := Sweep(status="failed", jobs=list("01234"), folder=tmp_path)).save()
    return record


def test_the_front_has_only_what_nothing_beats_and_what_could_ship(sweep):
    fronts = {row.job: row.fronts for row in rows_of(sweep) if row.fronts}
    both = {"latency_mean_ms", "size_mb"}
    assert fronts == {"baseline": both, "0": both, "1": {"size_mb"}}


def test_the_report_has_every_job_and_users_text_stays_text(sweep, capsys):
    main([str(sweep.folder)])
    printed, page = capsys.readouterr().out, (sweep.folder / "report.html").read_text()
    for text in ("1.00 (0.00 to 2.00)", "0.83x slower", "do not ship", "start_epoch"):
        assert text in printed
        assert text in page
    assert HOSTILE in printed
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert page.count("<svg") == 2

    with (sweep.folder / "report.csv").open(newline="", encoding="utf-8-sig") as file:
        baseline, *jobs = csv.DictReader(file)
    assert (baseline["job"], baseline["accuracy"], baseline["latency_ms"]) == (
        "baseline",
        "0.9",
        "10",
    )
    assert list(baseline)[:5] == [
        "job",
        "status",
        "algorithm.qat.start_epoch",
        "model.name",
        "winner",
    ]
    assert (jobs[4]["model.name"], jobs[4]["error"], jobs[4]["size_mb"]) == (
        f"'{HOSTILE}",
        f"'{HOSTILE}",
        "",
    )


def test_a_damaged_result_is_one_failed_row_and_a_wrong_folder_is_named(sweep):
    (sweep.folder / "1/result.json").write_text("{")
    assert [row.status for row in rows_of(sweep)][1:3] == ["finished", "failed"]
    with pytest.raises(SystemExit, match="Give a sweep's folder"):
        main([str(sweep.folder / "0")])


def test_speedups_are_against_f32_where_bf16_is_slower(sweep, capsys):
    for result in sweep.results()[:4]:
        result.metrics["speedup_vs_f32"] = result.metrics["speedup"] * 0.625
        result.error = "\x1b[2J"
        result.save()
    main([str(sweep.folder)])
    printed = capsys.readouterr().out
    for shown in (printed, (sweep.folder / "report.html").read_text()):
        assert "1.25x" in shown
        assert "2.00x" not in shown
    assert rows_of(sweep)[0].metrics["latency_ms"] == 6.25
    assert "\x1b" not in printed


def under_load(sweep, slowdowns):
    for result, slowdown in zip(sweep.results(), slowdowns, strict=False):
        result.take(
            {"kind": "facts", "values": {"timing_key": "one", "cpu": "Some CPU", "threads": 2}}
        )
        result.metrics["latency_ms"] *= slowdown
        result.metrics["baseline_latency_ms"] *= slowdown
        result.warn("The same for all.", "few_rows")
        result.save()


def test_jobs_that_were_timed_under_load_are_put_on_one_scale(sweep, capsys):
    under_load(sweep, [3, 1, 1, 2])
    assert [row.metrics["latency_ms"] for row in rows_of(sweep)[:5]] == [10, 5, 12, 1, 1]
    main([str(sweep.folder)])
    page = (sweep.folder / "report.html").read_text()
    for shown in (capsys.readouterr().out, page):
        assert "3.0 times as slow while job 0 was timed" in shown
    assert page.count("The same for all.") == page.count("CPU: Some CPU; threads: 2") == 1
    assert page.count('href="./1/model"') == 1


def test_timings_that_were_taken_together_replace_the_jobs_own(sweep):
    under_load(sweep, [3, 1, 1, 1])
    results = dict(zip("01", sweep.results(), strict=False))
    # The machine was busy for job 0 and for the joint timing, and quiet for job 1.
    sweep.timings = _with_speedups(results, {"0": 8, "1": 24})
    shown = [(row.metrics["latency_ms"], row.metrics["speedup"]) for row in rows_of(sweep)[1:4]]
    assert shown == [pytest.approx(one) for one in [(4, 2.5), (12, 10 / 12), (1, 10)]]
