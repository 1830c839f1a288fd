"""Weight compression's statistics: collected once, never stale, and never half-written."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import nncf
import pytest
import tiny_lm
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf
from processes import killing_the_worker, results

from runner import Result
from runner.execution import processes
from runner.measure import graph
from runner.planning.plan import make_plan
from runner.planning.search_path import conf_folder
from runner.runtime import ports
from runner.runtime.openvino import input_shapes, read_ir

QUICK = ("similarity.enabled=false", "benchmark.enabled=false", "algorithm=int4_weights")
SECTION = "algorithm.weight_compression"


def grid():
    file = OmegaConf.load(conf_folder() / "experiment/weight_compression_grid.yaml")
    (sweep,) = OverridesParser.create().parse_overrides(
        [f"{SECTION}={file.hydra.sweeper.params[SECTION]}"]
    )
    return [f"{SECTION}={job}" for job in sweep.sweep_string_iterator()]


def weights(model):
    ops = model.get_ordered_ops()
    constants = graph.constants_of(ops, ["u4", "u8", "i8", "f16", "f32"])
    return sorted(op.get_data().tobytes() for op in constants if len(op.shape) > 1)


@pytest.fixture
def by_nncf_alone(run_job, lm_job, open_model, configure):
    """A grid job's weights, with the statistics collected in the call itself."""
    folder = run_job(*lm_job("opt"), *QUICK, "algorithm=none", last_stage="export").folder / "model"
    opened = open_model(*lm_job("opt"))
    opened.task.expect_training_rows(12)
    rows = sorted(opened.train_examples, key=lambda row: row.length)

    def compress(job):
        settings = configure(*QUICK, job).algorithm["weight_compression"]
        model, metric = read_ir(folder), settings["sensitivity_metric"]
        batches = [ports.feed(input_shapes(model), opened.predictor.collate([row])) for row in rows]
        # The head's weight is the embedding's.
        matmuls = nncf.IgnoredScope(types=["MatMul"], patterns=[".*embed_tokens.*"])
        switches = ("awq", "scale_estimation", "gptq", "lora_correction")
        compressed = nncf.compress_weights(
            model,
            mode=nncf.CompressWeightsMode.INT4_ASYM,
            dataset=nncf.Dataset(batches),
            group_size=settings["group_size"],
            ratio=None if settings["ratio"] == "auto" else settings["ratio"],
            sensitivity_metric=None if metric == "auto" else nncf.SensitivityMetric(metric),
            ignored_scope=matmuls if settings["ignored_scopes"] else None,
            **{name: settings[name] is True for name in switches},
        )
        return weights(compressed)

    return compress


def test_the_grid_has_the_40_reference_jobs(configure):
    plans = [make_plan(configure("model=opt", *QUICK, job)) for job in grid()[::13]]
    assert all(plan.post_training["weight_compression"].needs_calibration for plan in plans)
    assert len(set(grid())) == 40
    assert [sum(word in job for job in grid()) for word in ("MatMul", "gptq", "lora")] == [16, 4, 4]


def test_loaded_statistics_give_the_weights_that_fresh_ones_do(run_job, lm_job, by_nncf_alone):
    # AWQ with the Hessian, the variance alone, and LoRA correction with scale estimation.
    for number, settings in enumerate(grid()[index] for index in (8, 26, 36)):
        job = run_job(*lm_job("opt"), *QUICK, settings, last_stage="export")
        assert number == 0 or "statistics" in job.report.reused
        assert 0 < job.metrics["num_int4_layers"] <= tiny_lm.LINEARS["opt"]
        assert weights(read_ir(job.folder / "model")) == by_nncf_alone(settings)


def test_other_text_or_samples_or_weights_are_collected_anew(run_job, lm_job, tmp_path):
    text, model = tiny_lm.write_text(tmp_path / "text"), tmp_path / "model"
    tiny_lm.save(tiny_lm.network("opt", steps=1), model)
    local = (*lm_job("opt"), *QUICK, f"data.path={text}", f"model.id={model}")

    def collects(*overrides):
        reused = run_job(
            *local, "algorithm.ratio=0.5", *overrides, last_stage="compress"
        ).report.reused
        return not {"statistics", "compress"} & set(reused)

    assert collects()
    assert not collects("algorithm.ratio=0.7")
    assert collects("calibration.samples=11")
    tiny_lm.write_text(text, seed=5)
    assert collects()
    tiny_lm.save(tiny_lm.network("opt", steps=2), model)
    assert collects()


@pytest.fixture
def after_a_killed_writer(command, lm_job, tmp_path):
    overrides = (*lm_job("opt"), *QUICK, "cache.dir=cache")
    with killing_the_worker(lambda: list(tmp_path.glob("cache/statistics-*.partial"))):
        assert command(*overrides, grid()[0])[0] == 1
    return overrides


def follow(connection, result):
    event = {}
    while event.get("kind") != "end":
        result.take(event := json.loads(connection.recv_bytes()))


def test_two_jobs_at_once_collect_once_after_a_writer_is_killed(
    after_a_killed_writer, configure, tiny_overrides, by_nncf_alone, tmp_path
):
    jobs = {name: grid()[index] for name, index in (("x", 8), ("y", 26))}
    finished = [Result(status="failed", folder=tmp_path / name) for name in jobs]
    with ExitStack() as workers:
        connections = []
        for result, job in zip(finished, jobs.values(), strict=True):
            result.folder.mkdir()
            config = configure(*tiny_overrides, *after_a_killed_writer, job).model_dump(mode="json")
            order = {"config": config, "folder": str(result.folder), "sweep": None}
            worker = processes.start_worker(order, tmp_path, forked=processes.can_fork("cpu"))
            connections.append(workers.enter_context(worker)[1])
        with ThreadPoolExecutor() as pool:
            list(pool.map(follow, connections, finished))
    assert [result.status for result in finished] == ["finished"] * 2
    assert sorted("statistics" in result.reused for result in finished) == [False, True]
    assert sum("time/statistics" in result.metrics for result in finished) == 1
    for name, job in jobs.items():
        assert weights(read_ir(tmp_path / name / "model")) == by_nncf_alone(job)


@pytest.mark.slow
def test_the_whole_grid_exports_once_and_collects_once(launch, lm_job, by_nncf_alone, tmp_path):
    overrides = [one for one in lm_job("opt") if not one.startswith("algorithm")]
    process = launch(*overrides, "cache.dir=cache", "experiment=weight_compression_grid")
    output = process.stdout.read()
    assert process.wait() == 0, output
    finished = results(tmp_path)
    assert [result["status"] for result in finished] == ["finished"] * 40
    assert sum("baseline_export" not in result["reused"] for result in finished) == 1
    assert sum("time/statistics" in result["metrics"] for result in finished) == 1
    assert sum({"statistics", "compress"}.isdisjoint(one["reused"]) for one in finished) == 1
    (sweep,) = (tmp_path / "outputs/sweeps").iterdir()
    for number, job in enumerate(grid()):
        assert weights(read_ir(sweep / str(number) / "model")) == by_nncf_alone(job), job
