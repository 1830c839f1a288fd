import pytest
import yaml

from runner import UserError
from runner.core.errors import GateError
from runner.planning import reference
from runner.planning.plan import make_plan


def test_one_flag_writes_the_reference_that_later_jobs_are_held_to(run_job, tmp_path):
    gate = (f"gate.reference={tmp_path / 'ci/expected.yaml'}", "benchmark.enabled=false")
    job = run_job(*gate, "gate.write_reference=true")
    written = yaml.safe_load((tmp_path / "ci/expected.yaml").read_text())
    assert written["format"] == 1
    assert written["metrics"]["accuracy"] == {"value": job.metrics["accuracy"], "tolerance": 0.01}
    assert "time" not in str(written)
    run_job(*gate)
    with pytest.raises(GateError, match=f"num_int8: expected {job.metrics['num_int8']}, found 0"):
        run_job(*gate, "algorithm=none")


def test_metrics_have_a_tolerance_and_counts_none(tmp_path):
    (file := tmp_path / "by_hand.yaml").write_text(
        "accuracy: 0.9\nnum_int8: 400\nmetrics: {size_mb: {value: 10, tolerance: 1e-1}, acuracy: 1}"
    )
    found = {"accuracy": 0.89, "num_int8": 401, "size_mb": 10.2}
    assert reference.misses(file, found) == [
        "num_int8: expected 400, found 401.",
        "size_mb: expected 10 ± 0.1, found 10.2.",
        "acuracy: expected 1 ± 0.01, found no such metric. Did you mean accuracy?",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "gate.write_reference=true"),
        ("", "expects nothing"),
        ("accuracy: [", "not valid YAML"),
        ("accuracy: .nan", "should be a number"),
        ("accuracy: {value: 1, tol: 1}", "should be a number"),
        ("format: 2\naccuracy: 1", "has format 2"),
    ],
)
def test_a_reference_that_could_not_fail_is_refused_at_once(configure, tmp_path, content, message):
    if content is not None:
        (tmp_path / "file.yaml").write_text(content)
    with pytest.raises(UserError, match=message):
        make_plan(configure(f"gate.reference={tmp_path / 'file.yaml'}"))


@pytest.mark.parametrize(
    "content",
    [
        "accuracy: 0.9\naccuracy: 0.1",
        "metrics: {accuracy: 0.9}\nmetrics: {size_mb: 1}",
        "accuracy: {value: 0.9, value: 0.1}",
        "accuracy: 0.9\nmetrics: {accuracy: 0.1}",
        "metrics: {num_int8: 4}\ncounts: {num_int8: 5}",
    ],
)
def test_a_repeated_key_is_refused(configure, tmp_path, content):
    (tmp_path / "file.yaml").write_text(content)
    with pytest.raises(UserError, match=r"twice|duplicate key"):
        make_plan(configure(f"gate.reference={tmp_path / 'file.yaml'}"))
