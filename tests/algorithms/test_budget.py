"""The accuracy-aware mode of quantization."""

from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch

from runner import UserError
from runner.algorithms.quantization import PostTrainingSettings, Quantization
from runner.algorithms.quantization.budget import within_budget
from runner.networks.operations import list_operations
from runner.plugins import Tuning
from runner.training import calibration

FRAGILE = "bert.encoder.layer.1.output.dense"


@pytest.fixture(scope="module")
def fragile_job(tmp_path_factory):
    """One neuron is huge and unused, so that in int8 its layer's other inputs round to zero."""
    folder, network = tmp_path_factory.mktemp("fragile"), tiny.classifier()
    block = network.bert.encoder.layer[1]
    texts = [row[:1] for row in tiny.reviews(200, seed=5)]
    with torch.no_grad():
        block.intermediate.dense.bias[0] = 1e4
        block.output.dense.weight[:, 0] = 0
        block.output.dense.weight *= 5
        # So that it names each class for half of the rows.
        tokenizer = tiny.transformers.AutoTokenizer.from_pretrained(tiny.save(network, folder))
        inputs = tokenizer([text for (text,) in texts], padding=True, return_tensors="pt")
        network.classifier.bias[1] -= network(**inputs).logits.diff().median()
    data = tiny.write_csv(folder / "data" / "texts.csv", texts, ["text"])
    return f"model.id={tiny.save(network, folder)}", f"data.path={data}", "benchmark.enabled=false"


@pytest.mark.parametrize(
    "backend",
    ["openvino", *(pytest.param(name, marks=pytest.mark.slow) for name in ("torch", "onnx", "fx"))],
)
def test_the_layer_that_does_the_harm_returns_to_float(run_job, fragile_job, backend):
    job = (
        *fragile_job,
        f"backend={backend}",
        "algorithm.smooth_quant=false",
        "calibration.samples=10",
    )
    # All in int8, its logits are noise, on which no two runtimes agree.
    plain = run_job(*job, "gate.export_tolerance=10", may_fail=True).metrics
    outcome = run_job(*job, "algorithm.max_drop=0.1", "algorithm.tuning_samples=100")
    (found,) = [env for env in outcome.report.all("facts", "values") if "tuning_drop" in env]
    assert found["float_layers"] == [FRAGILE]
    assert found["tuning_drop"] <= 0.1
    assert outcome.metrics["num_int8_layers"] == plain["num_int8_layers"] - 1
    assert outcome.metrics["agreement"] > plain["agreement"] + 0.1


def test_tuning_rows_are_training_rows_that_calibration_has_not_seen(
    open_model, configure, reviews_folder
):
    opened = open_model(f"data.path={reviews_folder}")
    job = SimpleNamespace(
        task=opened.task,
        model=opened,
        predictor=opened.predictor,
        config=configure("calibration.samples=50"),
        plan=SimpleNamespace(assembling={}),
        reporter=None,
    )
    algorithms = [Quantization(PostTrainingSettings(max_drop=0.01, tuning_samples=100))]

    def rows(batches):
        return {tuple(row) for batch in batches for row in batch["input_ids"].tolist()}

    tuned = rows(calibration.tuning(job, algorithms).batches)
    assert len(tuned) == 100
    assert tuned <= {tuple(row.features["input_ids"]) for row in opened.train_examples}
    assert not tuned & {tuple(row.features["input_ids"]) for row in opened.eval_examples}
    assert not tuned & rows(calibration.batches(job, algorithms))


@pytest.mark.parametrize(("needed", "left_float"), [(0, 0), (3, 3), (11, 12), (99, None)])
def test_the_search_ends_near_the_fewest_layers(open_model, recorder, needed, left_float):
    """Here a model is just the set of its float modules."""
    opened = open_model()
    operations = list_operations(opened.load_network(), opened.predictor)
    batches = [opened.predictor.collate(opened.train_examples[:1])]
    tuning = Tuning(500, batches, np.array, lambda found, _: 0.5 * (len(found) < needed))
    compression = SimpleNamespace(
        tuning=lambda: tuning,
        reporter=recorder,
        operations=lambda: operations,
        network=opened.load_network,
        task_model=opened,
    )

    def search():
        return within_budget([], lambda ops: [*{op.module for op in ops}], compression, [], 0.01, 8)

    if left_float is None:
        with pytest.raises(UserError, match=r"still lose 0\.5000"):
            search()
    else:
        assert len(search()) == left_float


@pytest.mark.parametrize(("drop", "warns"), [(0.01, False), (0.03, True)])
def test_a_budget_that_the_evaluation_rows_miss_is_flagged(recorder, drop, warns):
    scores = SimpleNamespace(metrics={"quality_drop": drop}, reporter=recorder)
    Quantization(PostTrainingSettings(max_drop=0.02)).measure(scores)
    assert ("it loses 0.0300 on the evaluation rows" in recorder.warnings) == warns
