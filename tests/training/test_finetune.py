"""The default fine-tune: its linear probe, when it stops, and what it warns of."""

from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file
from sklearn.linear_model import LogisticRegression

import runner
from runner.plugins import Example, Metric
from runner.training import linear_probe, loop
from runner.training.finetune import Check, FineTune, automatic_learning_rate

JOB = ("algorithm=none", "benchmark.enabled=false", "runtime.precision=f32")
AUTO = (*JOB, "finetune.epochs=auto", "finetune.batch_size=16")


@pytest.fixture(scope="module")
def good_encoder(run_job, tmp_path_factory):
    """Its frozen features already tell the classes apart, as a pretrained encoder's do."""
    network = runner.load(run_job(*JOB, last_stage="export").folder)
    return f"model.id={tiny.save(network.bert, tmp_path_factory.mktemp('good'))}"


@pytest.mark.parametrize("classes", [2, 5])
def test_the_probe_is_scikit_learns_on_the_raw_features(open_model, classes):
    generator = np.random.default_rng(0)
    labels = np.arange(200) % classes
    features = 7 + 3 * generator.normal(size=(200, 6)) + 2 * np.eye(6)[labels]
    rows, layer = [Example(0, 1, int(label)) for label in labels], torch.nn.Linear(6, classes)
    inputs = torch.tensor(features).float()
    layer.load_state_dict(linear_probe.fit(open_model().task, layer, inputs, rows, 0.1))
    # For two classes scikit-learn has one weight vector, whose square is twice that of our two.
    strength = 0.1 * (2 if classes == 2 else 1) / (features - features.mean(0)).std() ** 2
    model = LogisticRegression(C=strength, tol=1e-8, max_iter=9999).fit(features, labels)
    found = layer(inputs).detach().softmax(-1)
    np.testing.assert_allclose(found, model.predict_proba(features), atol=0.01)


def test_the_learning_rate_suits_the_encoders_size():
    def rate(**shape):
        with torch.device("meta"):
            return automatic_learning_rate(transformers.BertModel(transformers.BertConfig(**shape)))

    assert rate() == pytest.approx(4e-5, rel=0.01)
    assert 1e-4 < rate(hidden_size=384, num_hidden_layers=6, intermediate_size=1536) < 1.2e-4
    large = {"hidden_size": 1024, "num_attention_heads": 16, "intermediate_size": 4096}
    assert 2e-5 < rate(num_hidden_layers=24, **large) < 2.2e-5


def test_the_head_is_fitted_before_the_first_step(run_job, good_encoder):
    frozen = (good_encoder, *JOB, "finetune.epochs=1", "finetune.learning_rate=1e-12")
    job = run_job(*frozen)
    assert job.metrics["baseline_accuracy"] > 0.9
    assert job.metrics["finetune/probe_accuracy"] > 0.9
    plain = run_job(*frozen, "finetune.linear_probe=false", "finetune.holdout_fraction=0")
    assert plain.metrics["eval_loss"] > 0.5 > job.metrics["eval_loss"]
    assert (job.metrics["finetune/steps"], plain.metrics["finetune/steps"]) == (9, 10)


@pytest.fixture(scope="module")
def noisy_data(tmp_path_factory):
    """A fifth of the training labels are wrong, so that the held-out loss soon turns."""
    flipped = {"negative": "positive", "positive": "negative"}
    rows = enumerate(tiny.reviews(320, seed=1))
    train = [(text, label if number % 5 else flipped[label]) for number, (text, label) in rows]
    return f"data.path={tiny.write_splits(tmp_path_factory.mktemp('noisy'), train)}"


def test_training_ends_when_held_out_rows_stop_improving(run_job, good_encoder, noisy_data):
    job = run_job(good_encoder, noisy_data, *AUTO, last_stage="baseline")
    rates, checks = (job.report.curve(f"finetune/{n}") for n in ("learning_rate", "holdout/loss"))
    assert len(rates) == job.metrics["finetune/steps"] < 10 * 18
    turn = round(len(rates) * 2 / 3)
    assert rates[turn - 1] == max(rates) > 10 * rates[-1]
    assert checks[turn // 18 - 1] >= min(checks[: turn // 18 - 1])
    assert "still improving" not in job.report.warnings


@pytest.mark.parametrize(("fraction", "is_told"), [(0.01, True), (0, False)])
def test_a_fine_tune_with_too_few_rows_to_hold_out_says_so(run_job, fraction, is_told):
    job = run_job(
        *JOB, "finetune.epochs=1", f"finetune.holdout_fraction={fraction}", last_stage="baseline"
    )
    assert ("nothing checks that they help" in "".join(job.report.all("note", "text"))) == is_told


def test_the_evaluation_rows_steer_nothing(run_job, good_encoder, tmp_path):
    wrong = [(text, tiny.CLASSES[n // 2 % 2]) for n, (text, _) in enumerate(tiny.reviews(100, 2))]
    data = f"data.path={tiny.write_splits(tmp_path, validation=wrong)}"
    jobs = [
        run_job(good_encoder, *AUTO, *more, "cache.enabled=false", last_stage="export")
        for more in ([], [data])
    ]
    one, other = (runner.load(job.folder).state_dict() for job in jobs)
    torch.testing.assert_close(one, other, atol=0, rtol=0)


def test_an_interrupted_fine_tune_ends_with_the_same_weights(
    run_job, good_encoder, noisy_data, monkeypatch
):
    job = (good_encoder, noisy_data, *AUTO, "cache.enabled=false")
    whole, take_step = run_job(*job, last_stage="export"), loop._step

    def interrupted(training, hooks, number, *rest):
        if number == 40:
            raise KeyboardInterrupt
        return take_step(training, hooks, number, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "_step", interrupted)
        run_job(*job, last_stage="export")
    resumed = run_job(*job, last_stage="export")
    assert "checkpoint" in resumed.report.reused
    one, other = (runner.load(one.folder).state_dict() for one in (whole, resumed))
    torch.testing.assert_close(one, other, atol=0, rtol=0)
    assert whole.metrics["finetune/probe_accuracy"] == resumed.metrics["finetune/probe_accuracy"]


def test_a_fine_tune_that_is_worse_than_its_probe_is_reported(run_job, good_encoder):
    ruinous = (good_encoder, "finetune.learning_rate=0.5")
    fixed, automatic = run_job(*JOB, *ruinous, "finetune.epochs=2"), run_job(*AUTO, *ruinous)
    for job in (fixed, automatic):
        assert "worse than the" in job.report.warnings
    assert fixed.metrics["baseline_accuracy"] < 0.6
    assert "The baseline is therefore that probe" in automatic.report.warnings
    assert automatic.metrics["baseline_accuracy"] > 0.9


def test_a_fine_tune_that_was_still_improving_is_reported_also_from_the_cache(
    run_job, deeper_encoder, tmp_path
):
    data = f"data.path={tiny.write_splits(tmp_path, tiny.reviews(1500, seed=1))}"
    short = (*JOB, deeper_encoder, data, "finetune.epochs=2", "finetune.learning_rate=3.5e-4")
    for reused in (False, True):
        job = run_job(*short, last_stage="baseline")
        assert "still improving" in job.report.warnings
        assert ("baseline" in job.report.reused) == reused
    assert (
        "still improving"
        not in run_job(
            *JOB, deeper_encoder, data, "finetune.epochs=6", last_stage="baseline"
        ).report.warnings
    )


def test_batch_norm_keeps_its_statistics_under_the_automatic_rate(
    run_job, pictures_folder, tmp_path
):
    model = tiny.save_timm("resnet", tmp_path, labels="abc")
    job = (f"model.id={model}", f"data.path={pictures_folder}", *JOB, "finetune.epochs=2")
    before = load_file(model / "model.safetensors")
    after = runner.load(
        run_job(*job, "finetune.learning_rate=auto", last_stage="export").folder
    ).state_dict()
    assert torch.equal(after["bn1.running_mean"], before["bn1.running_mean"])
    assert not torch.equal(after["bn1.weight"], before["bn1.weight"])


@pytest.mark.parametrize(
    ("right", "loss", "expected"), [(8, 0.6, True), (9, 0.6, False), (8, 0.4, False)]
)
def test_a_convolutional_fine_tune_must_gain_on_its_probe(configure, right, loss, expected):
    hooks = FineTune(configure().finetune, load_network=None)
    hooks._stops_early = True
    hooks._metric, hooks._held_out = Metric("accuracy"), []
    hooks._training = SimpleNamespace(task=SimpleNamespace(stack_labels=lambda _: np.ones(10)))
    hooks._checks = [Check(np.arange(10) < 8, 0.5), Check(np.arange(10) < right, loss)]
    assert hooks._gained_nothing(SimpleNamespace(freezes_batch_norm=True)) == expected
