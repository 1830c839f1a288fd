"""A cascade whose first stage is the model of an earlier job."""

import shutil

import numpy as np
import pytest
import tiny
import torch
import transformers
from hard_reviews import TEXTS, VALIDATION, reviews, run
from optimum.intel import OVModelForSequenceClassification

from runner import UserError
from runner.algorithms.cascade import model_stage
from runner.core.errors import GateError


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """The second stage is a DistilBERT, which lacks one of the student's inputs."""
    folder = tmp_path_factory.mktemp("stages")
    torch.manual_seed(0)
    network = transformers.DistilBertForMaskedLM(tiny.config("distilbert", initializer_range=0.1))
    data = tiny.write_splits(folder / "data", reviews(600, seed=1), VALIDATION)
    return [
        *(f"model.id={tiny.save(network, folder / 'model')}", f"data.path={data}"),
        *("finetune.epochs=3", "finetune.holdout_fraction=0.3"),
        *("tuning.enabled=true", "runtime.precision=f32"),
    ]


@pytest.fixture(scope="module")
def student(run_job, configure, tiny_overrides, shared, tmp_path_factory):
    start = tiny.save(tiny.encoder(layers=1), tmp_path_factory.mktemp("small"))
    overrides = [*shared, "algorithm=[distillation,quantization]", f"algorithm.student={start}"]
    overrides += ["train.epochs=2", "train.learning_rate=3e-3", "export.min_length=auto"]
    job = run_job(*overrides)
    config = configure(*tiny_overrides, *overrides)
    (job.folder / "config.yaml").write_text(config.model_dump_json())
    job.result.status = "finished"
    job.result.save()
    return job


@pytest.fixture(scope="module")
def cascade(run_job, shared, student):
    stages = ("algorithm=cascade", f"algorithm.first_stage={student.folder}")
    return lambda *more: run_job(*shared, *stages, "algorithm.max_drop=0.02", *more)


def test_each_row_gets_the_answer_of_one_of_the_two_models(cascade, student):
    job = cascade()
    folder, single_rows = job.folder / "model", [[text] for text in TEXTS]
    outputs = run(folder, single_rows)
    is_early, logits = outputs["answered_early"], outputs["logits"]
    assert 0.3 < is_early.mean() < 1
    first = run(student.folder / "model", single_rows)["logits"]
    assert logits[is_early] == pytest.approx(first[is_early], abs=0.02)
    margins = np.abs(first[:, 0] - first[:, 1])
    assert margins[is_early].min() > margins[~is_early].max() - 0.02

    inputs = transformers.AutoTokenizer.from_pretrained(folder)(TEXTS, padding=True)
    inputs = {name: torch.tensor(inputs[name]) for name in ("input_ids", "attention_mask")}
    original = transformers.AutoModelForSequenceClassification.from_pretrained(
        job.folder / "baseline"
    )
    second = original(**inputs).logits.detach().numpy()
    assert logits[~is_early] == pytest.approx(second[~is_early], abs=1e-3)
    in_optimum = OVModelForSequenceClassification.from_pretrained(folder)(**inputs).logits
    assert np.mean(in_optimum.argmax(1).numpy() == logits.argmax(1)) > 0.95  # it may use bf16

    both = job.metrics["baseline_parameters"] + student.metrics["parameters"]
    assert job.metrics["parameters"] == both
    assert job.result.facts.cascade.first_stage == student.result.facts.student


def test_a_first_stage_that_is_joined_wrongly_fails_the_export(cascade, monkeypatch):
    def negated(model, inputs, inlined=model_stage.inlined):
        return model_stage.ops.negative(inlined(model, inputs)).output(0)

    monkeypatch.setattr(model_stage, "inlined", negated)
    with pytest.raises(GateError, match="The export is wrong"):
        cascade("algorithm.max_drop=0.9")


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("tuning.enabled=false", "Say tuning.enabled=true for both"),
        ("seed=1", "has another seed"),
        ("tuning.rows=50", "has another tuning.rows"),
        ("algorithm.first_stage=/no/such/job", "is not the folder of a job"),
    ],
)
def test_a_job_that_may_have_seen_the_rows_is_refused(cascade, override, cause):
    with pytest.raises(UserError, match=cause):
        cascade(override)


def test_a_job_that_set_other_rows_aside_is_refused(cascade, student, tmp_path):
    result = shutil.copytree(student.folder, tmp_path / "job") / "result.json"
    digest = student.result.facts.tuning.tokens_digest
    result.write_text(result.read_text().replace(digest, "of other rows"))
    with pytest.raises(UserError, match="set other rows aside"):
        cascade(f"algorithm.first_stage={result.parent}")


def test_a_job_with_other_tokens_is_refused(cascade, student, tmp_path):
    folder = shutil.copytree(student.folder, tmp_path / "job")
    words = [*tiny.VOCABULARY[:5], *reversed(tiny.VOCABULARY[5:])]
    vocabulary = {word: index for index, word in enumerate(words)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder / "model")
    with pytest.raises(UserError, match="other tokens"):
        cascade(f"algorithm.first_stage={folder}")
