"""A stranger's package, registered by entry points as ours are."""

import sys

import pytest

from runner import UserError
from runner.core.errors import UnsupportedError
from runner.planning.plan import make_plan
from runner.plugins import registry

PLUGINS = """
from runner.plugins import Algorithm, Settings, Stage

class Measure(Stage):
    follows = "export"
    inputs = ("baseline_export",)

    def settings(self, job):
        return {}

    def run(self, job, output):
        return {"xml_bytes": (job.outputs["baseline_export"] / "openvino_model.xml").stat().st_size}

class BlendSettings(Settings):
    alpha: float = 0.5

class Blend(Algorithm):
    Settings = BlendSettings
    backends = ("torch",)
"""
ENTRY_POINTS = """
[runner.stages]
measure = stranger:Measure
[runner.algorithms]
blend = stranger:Blend
"""


@pytest.fixture(autouse=True)
def stranger(tmp_path, monkeypatch):
    (tmp_path / "stranger.py").write_text(PLUGINS)
    metadata = tmp_path / "stranger-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: stranger\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.syspath_prepend(tmp_path)
    registry._installed.cache_clear()
    yield
    registry._installed.cache_clear()
    sys.modules.pop("stranger", None)


def test_an_extra_stage_runs_in_its_place_and_is_cached(run_job):
    first, second = (run_job("algorithm=none", "stages=[measure]") for _ in range(2))
    stages = first.report.all("stage", "name")
    assert stages[stages.index("export") + 1] == "measure"
    assert second.metrics["xml_bytes"] == first.metrics["xml_bytes"] > 0
    assert ("measure" in first.report.reused, "measure" in second.report.reused) == (False, True)


def test_a_key_that_two_algorithms_have_is_ambiguous(configure):
    with pytest.raises(UserError, match=r"distillation\.alpha or algorithm\.blend\.alpha"):
        configure("algorithm=distillation", "+algorithm.blend={}", "algorithm.alpha=1")


def test_an_undeclared_backend_is_refused_with_one_that_works(configure):
    with pytest.raises(UnsupportedError, match="Say backend=torch"):
        make_plan(configure("+algorithm.blend={}"))


def test_a_package_keeps_its_task_when_a_later_release_has_one_of_that_name(tmp_path):
    points = tmp_path / "stranger-1.dist-info/entry_points.txt"
    points.write_text(f"{ENTRY_POINTS}[runner.tasks]\nquestion_answering = stranger:Measure\n")
    registry._installed.cache_clear()
    assert registry.load("task", "question_answering").__module__ == "stranger"
