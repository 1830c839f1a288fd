import copy
import functools
import gc
import importlib
import itertools
import os
import re
import shutil
import signal
import sys
from contextlib import redirect_stderr, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import kinds
import mlflow
import pytest
import tiny
import tiny_lm
import torch
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.override_parser.overrides_parser import OverridesParser
from processes import install, start

from runner import cli, evaluate
from runner.cache import Cache
from runner.checkpoints.finding import find_checkpoint
from runner.core import hardware, memory
from runner.core.errors import GateError
from runner.core.events import Reporter
from runner.execution import pipeline, processes, supervisor, worker
from runner.planning import compose
from runner.planning.plan import resolve
from runner.planning.support import recognising_tasks
from runner.plugins import registry
from runner.records.result import Result
from runner.report.card import write_card
from runner.tracking import store
from runner.tracking.served_model import save_served_model
from runner.training.hooks import Source, Training

GROUPS = ("model", "algorithm", "backend", "data", "experiment")


def pytest_configure(config):
    os.environ["CXX"] = "/no/compiler"  # no job may need one
    # A shell starts a background command with SIGINT ignored, and tests send that signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.set_threshold(worker.YOUNG_OBJECTS)
    memory.reuse_freed_memory()
    # With a core to itself, a process starts no threads that would spin on the others' cores.
    if (name := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {cores[int(name.removeprefix("gw")) % len(cores)]})


def pytest_runtest_setup(item):
    if item.get_closest_marker("crashes_with_amx") and hardware.cpu_has_amx():
        pytest.skip("it asks for linear_as_convolution, on which OpenVINO can crash with AMX")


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
    result: Result


@pytest.fixture(autouse=True)
def no_outside_store(monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)


@pytest.fixture
def recorder():
    return Recorder()


@pytest.fixture(scope="session")
def configure():
    """Returns a job's config. Each set of group options is composed once, as that takes longest."""
    composed = functools.cache(lambda options, plugins: compose._compose(options))

    def configure_(*overrides):
        parsed = OverridesParser.create().parse_overrides(list(overrides))
        options = [override for override in parsed if override.key_or_group in GROUPS]
        with compose.explained(overrides):
            lines = tuple(option.input_line for option in options)
            config = copy.deepcopy(composed(lines, frozenset(registry.packages())))
            values = [override for override in parsed if override not in options]
            ConfigLoaderImpl._apply_overrides_to_config(values, config)
            plain = compose.plain(config)
        return resolve(plain, overrides, Path.cwd())

    return configure_


@pytest.fixture(scope="session")
def encoder_folder(tmp_path_factory):
    return tiny.save(tiny.encoder(), tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def deeper_encoder(tmp_path_factory):
    """The override for an encoder of three blocks, which leave pruning more to choose from."""
    return f"model.id={tiny.save(tiny.encoder(layers=3), tmp_path_factory.mktemp('deeper'))}"


@pytest.fixture(scope="session")
def classifier_folder(tmp_path_factory):
    return tiny.save(tiny.classifier(), tmp_path_factory.mktemp("classifier"))


@pytest.fixture(scope="session")
def reviews_folder(tmp_path_factory):
    return tiny.write_splits(tmp_path_factory.mktemp("reviews"))


@pytest.fixture(scope="session")
def pictures_folder(tmp_path_factory):
    return tiny.write_class_folders(tmp_path_factory.mktemp("pictures"), tiny.write_picture)


@pytest.fixture(scope="session")
def clips_folder(tmp_path_factory):
    return tiny.write_class_folders(tmp_path_factory.mktemp("clips"), tiny.write_clip)


@pytest.fixture(scope="session")
def family_job(reviews_folder, pictures_folder, clips_folder, tmp_path_factory):
    """The overrides for a tiny classifier of a family, on data of its kind."""
    data = dict.fromkeys(["vit", "swin", *tiny.TIMM_SHAPES], pictures_folder)
    data["wav2vec2"] = clips_folder

    @functools.cache
    def overrides(family):
        model = tmp_path_factory.mktemp(family)
        if family in tiny.TIMM_SHAPES:
            tiny.save_timm(family, model)
        else:
            tiny.save(tiny.classifier(family), model)
        return f"model.id={model}", f"data.path={data.get(family, reviews_folder)}"

    return overrides


@pytest.fixture(scope="session")
def prose_folder(tmp_path_factory):
    return tiny_lm.write_text(tmp_path_factory.mktemp("prose"))


@pytest.fixture(scope="session")
def lm_folder(tmp_path_factory):
    return functools.cache(
        lambda family: tiny_lm.save(tiny_lm.network(family), tmp_path_factory.mktemp(family))
    )


@pytest.fixture(scope="session")
def lm_job(lm_folder, prose_folder, tmp_path_factory):
    """The overrides for a tiny language model, exact and with short answers."""
    embedder = tiny_lm.save_embedder(tmp_path_factory.mktemp("embedder"))
    return lambda family: (
        f"model.id={lm_folder(family)}",
        f"data.path={prose_folder}",
        f"similarity.embedder={embedder}",
        f"similarity.prompts={prose_folder / 'prompts.txt'}",
        *("similarity.new_tokens=12", "benchmark.new_tokens=4", "calibration.samples=12"),
        *("runtime.precision=f32", "algorithm=weight_compression"),
    )


@pytest.fixture(scope="session")
def tiny_overrides(encoder_folder, reviews_folder, tmp_path_factory):
    """A job that learns its data. Tests share the cache, and so the fine-tuned baseline."""
    root = tmp_path_factory.getbasetemp()
    shared = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root
    return [
        "model=custom",
        f"model.id={encoder_folder}",
        f"data.path={reviews_folder}",
        f"cache.dir={shared / 'cache'}",
        "finetune.epochs=10",
        "finetune.learning_rate=3e-3",
        "finetune.freeze_embeddings=false",
        "finetune.precision=f32",
        "train.epochs=3",
        "train.precision=f32",
        "train.learning_rate=2e-3",
        "calibration.samples=12",
        "benchmark.seconds=0",
        "benchmark.serving=false",  # it starts two processes
    ]


@pytest.fixture(scope="session")
def run_job(tiny_overrides, configure, tmp_path_factory):
    """The run function in this process, which spares each test the imports. It times nothing."""
    for library in ("nncf.torch", "optimum.exporters.openvino", "scipy.stats"):
        importlib.import_module(library)
    # Each stage starts with a collection, which would walk all the libraries' objects again.
    gc.freeze()
    root, numbers = tmp_path_factory.mktemp("jobs"), itertools.count()
    usual = (f"output_dir={root}", "benchmark.enabled=false")

    def run(*overrides, may_fail=False):
        folder, report = root / str(next(numbers)), Recorder()
        folder.mkdir()
        config = configure(*tiny_overrides, *usual, *overrides)
        with suppress(*[GateError] * may_fail):  # for a test that ruins its model on purpose
            pipeline.run(config, folder, report)
        result = Result(status="finished", overrides=list(overrides), folder=folder)
        for event in report.events:
            result.take(event)
        metrics = dict(result.metrics)
        if "size_mb" in metrics and not config.evaluation.reference:
            write_card(result, config)
        return Outcome(metrics, folder, report, result)

    return run


@pytest.fixture
def open_model(configure, classifier_folder, recorder):
    def open_(*overrides):
        config = configure("model=custom", f"model.id={classifier_folder}", *overrides)
        checkpoint = find_checkpoint(config.model)
        task = registry.load("task", config.model.task or recognising_tasks(checkpoint)[-1])
        return task(config, checkpoint, recorder).open_model(checkpoint)

    return open_


@pytest.fixture
def new_training(open_model, configure, reviews_folder, recorder, tmp_path):
    def stored(name, settings, write):
        return Cache(tmp_path).fetch(name, write).folder

    def build(*overrides, bf16=False, job=()):
        opened, settings = (
            open_model(f"data.path={reviews_folder}", *job),
            configure(*overrides).train,
        )
        examples, cpu = list(opened.train_examples), torch.device("cpu")
        training = Training(
            opened.load_network(), opened, settings, cpu, bf16, 0, recorder, examples, stored
        )
        training.baseline = Source("baseline", opened, opened.load_network)
        training.calibration = lambda: [
            opened.predictor.collate([row]) for row in examples[::4][:8]
        ]
        return training

    return build


@pytest.fixture
def launch(tiny_overrides, empty_store, tmp_path):
    """`python -m runner` in a process of its own, for a test that sends it a signal."""
    started = []

    def launch(*arguments, env=None, has_store=True):
        if has_store and not (database := tmp_path / "outputs/mlflow.db").exists():
            database.parent.mkdir(exist_ok=True)
            shutil.copy(empty_store, database)
        flags = [argument for argument in arguments if argument.startswith("-")]
        overrides = [argument for argument in arguments if argument not in flags]
        started.append(start(*flags, *tiny_overrides, *overrides, cwd=tmp_path, env=env))
        return started[-1]

    yield launch
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def light_job(tmp_path_factory):
    """The environment of a command that imports no model, with one of `light_stages` first."""

    def environment(first_stage):
        site, real = tmp_path_factory.mktemp("site"), metadata.distribution("compression-runner")
        (info := site / f"compression_runner-{real.version}.dist-info").mkdir()
        (info / "METADATA").write_text(real.read_text("METADATA"))
        points = real.read_text("entry_points.txt")
        points = points.replace("runner.stages.data:Data", f"light_stages:{first_stage}")
        points = re.sub(r"runner\.stages\.\S+", "light_stages:Idle", points)
        (info / "entry_points.txt").write_text(points)
        shutil.copy(Path(__file__).with_name("light_stages.py"), site)
        paths = [str(site), *filter(None, [os.environ.get("PYTHONPATH")])]
        return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}

    return environment


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    store.ensure_database(database := tmp_path_factory.mktemp("store") / "mlflow.db")
    return database


@pytest.fixture
def warm_workers(empty_store, monkeypatch):
    """Every job is forked from one server, and a new store is a copy. Both spare seconds."""
    start_worker, start_fork_server = processes.start_worker, processes.start_fork_server

    def start_one_server(cwd):
        # A command replaces the server when the environment changes, as it does in every test.
        if not processes._server_environment:
            start_fork_server(cwd)

    def forked_worker(order, cwd, forked):
        return start_worker(order, cwd, forked=processes.can_fork("cpu"))

    monkeypatch.setattr(supervisor, "start_worker", forked_worker)
    for module in ("runner.execution.processes", "runner.sweep.session"):
        monkeypatch.setattr(f"{module}.start_fork_server", start_one_server)
    for module in (cli, evaluate):
        monkeypatch.setattr(module, "stop_fork_server", lambda: None)
    monkeypatch.setattr(
        store, "ensure_database", lambda file: file.exists() or shutil.copy(empty_store, file)
    )


@pytest.fixture
def command(tiny_overrides, warm_workers, tmp_path, monkeypatch, capfd):
    """Runs a command in this process, in `tmp_path`. Returns its exit status and its output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)
    on_terminate = signal.getsignal(signal.SIGTERM)

    def run(*arguments, main=cli.main):
        if main is cli.main:
            flags = [argument for argument in arguments if argument.startswith("-")]
            arguments = (*flags, *tiny_overrides, *(one for one in arguments if one not in flags))
        monkeypatch.setattr(sys, "argv", ["runner", *map(str, arguments)])
        capfd.readouterr()
        status = 0
        try:
            with redirect_stderr(sys.stdout):
                main()
        except SystemExit as ending:
            status = ending.code or 0
        printed = "".join(capfd.readouterr())
        return (1, printed + status) if isinstance(status, str) else (status, printed)

    yield run
    signal.signal(signal.SIGTERM, on_terminate)


@pytest.fixture(scope="session")
def example_site(tmp_path_factory):
    return install(Path(__file__).parents[1] / "examples/plugin", tmp_path_factory.mktemp("site"))


@pytest.fixture(scope="session")
def outside_site(tmp_path_factory):
    return install(Path(__file__).parent / "plugins/outside", tmp_path_factory.mktemp("site"))


@pytest.fixture
def use_plugins(monkeypatch):
    """Makes the packages in a folder visible to this process and to those that it starts."""

    def use(site):
        monkeypatch.syspath_prepend(site)
        monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
        registry._installed.cache_clear()

    yield use
    registry._installed.cache_clear()


@pytest.fixture
def example_plugin(example_site, use_plugins):
    use_plugins(example_site)


@pytest.fixture
def outside_plugin(outside_site, use_plugins):
    use_plugins(outside_site)


@pytest.fixture
def served(run_job, configure, tmp_path):
    """Runs a job, saves it as an MLflow model in `tmp_path / "model"`, and loads that."""

    def serve(*overrides):
        overrides = ("algorithm=none", *overrides)
        job, values = run_job(*overrides), configure(*overrides).model_dump(mode="json")
        save_served_model(job.result, values, tmp_path / "model")
        return job, mlflow.pyfunc.load_model(str(tmp_path / "model"))

    return serve


@pytest.fixture(scope="session")
def delivered(run_job, family_job, lm_job, tmp_path_factory):
    """Returns a kind's moved model, its job and that job's overrides for data."""

    @functools.cache
    def deliver(kind):
        own = kinds.job_of(kind, folder := tmp_path_factory.mktemp(kind), family_job, lm_job)
        algorithm = (
            ["algorithm=quantization"] if kind == "classifier" else ["algorithm=none", kinds.EXACT]
        )
        job = run_job(*own, *algorithm, "benchmark.enabled=false")
        shutil.copytree(job.folder / "model", folder / "moved")
        return folder / "moved", job, [one for one in own + algorithm[1:] if "model.id" not in one]

    return deliver
