import itertools
from dataclasses import dataclass
from pathlib import Path

import pytest
import tiny
import torch

from runner import pipeline
from runner.cache import Cache
from runner.compose import compose_values
from runner.events import Reporter
from runner.models.checkpoint import find_checkpoint
from runner.plan import resolve
from runner.tasks.text_classification import TextClassification
from runner.training.hooks import Training


class Recorder(Reporter):
    def __init__(self):
        self.events = []
        super().__init__(self.events.append)

    def all(self, kind, field):
        return [event[field] for event in self.events if event["kind"] == kind]

    @property
    def warnings(self):
        return "\n".join(self.all("warning", "text"))

    @property
    def reused(self):
        return self.all("reused", "name")

    def curve(self, name):
        return [values[name] for values in self.all("step", "values") if name in values]


@dataclass
class Outcome:
    metrics: dict
    folder: Path
    report: Recorder


@pytest.fixture(autouse=True)
def no_outside_store(monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)


@pytest.fixture
def recorder():
    return Recorder()


@pytest.fixture(scope="session")
def configure():
    return lambda *overrides: resolve(compose_values(overrides), overrides, Path.cwd())


@pytest.fixture(scope="session")
def encoder_folder(tmp_path_factory):
    return tiny.save(tiny.encoder(), tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def classifier_folder(tmp_path_factory):
    return tiny.save(tiny.classifier(), tmp_path_factory.mktemp("classifier"))


@pytest.fixture(scope="session")
def reviews_folder(tmp_path_factory):
    return tiny.write_splits(tmp_path_factory.mktemp("reviews"))


@pytest.fixture(scope="session")
def tiny_overrides(encoder_folder, reviews_folder, tmp_path_factory):
    """A job that learns its data. Tests share the cache, and so the fine-tuned baseline."""
    return [
        "model=custom",
        f"model.id={encoder_folder}",
        f"data.path={reviews_folder}",
        f"cache.dir={tmp_path_factory.mktemp('cache')}",
        "finetune.epochs=10",
        "finetune.learning_rate=3e-3",
        "finetune.freeze_embeddings=false",
        "finetune.precision=f32",
        "train.epochs=3",
        "train.precision=f32",
        "train.learning_rate=2e-3",
        "calibration.samples=32",
        "benchmark.seconds=0",
    ]


@pytest.fixture(scope="session")
def run_job(tiny_overrides, configure, tmp_path_factory):
    """The run function in this process, which spares each test the imports."""
    root, numbers = tmp_path_factory.mktemp("jobs"), itertools.count()

    def run(*overrides):
        folder, report = root / str(next(numbers)), Recorder()
        folder.mkdir()
        metrics = pipeline.run(configure(*tiny_overrides, *overrides), folder, report)
        return Outcome(metrics, folder, report)

    return run


@pytest.fixture
def open_task(configure, classifier_folder, recorder):
    def open_(*overrides):
        config = configure("model=custom", f"model.id={classifier_folder}", *overrides)
        return TextClassification(config, find_checkpoint(config.model), recorder)

    return open_


@pytest.fixture
def new_training(open_task, configure, reviews_folder, recorder, tmp_path):
    def stored(name, settings, write):
        return Cache(tmp_path).fetch(name, write).folder

    def build(*overrides, bf16=False):
        task, settings = open_task(f"data.path={reviews_folder}"), configure(*overrides).train
        examples, cpu = list(task.train_examples), torch.device("cpu")
        return Training(
            task.load_network(), task, settings, cpu, bf16, 0, recorder, examples, stored
        )

    return build
