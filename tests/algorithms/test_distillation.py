import copy
import math

import numpy as np
import pytest
import tiny
import torch
import transformers

import runner
from runner import UserError
from runner.algorithms.distillation.distiller import hidden_loss
from runner.algorithms.distillation.teacher import NetworkOutputs, StoredTeacher, open_teacher

PRUNED = ("algorithm=[movement_sparsity,distillation]", "train.epochs=1", "train.precision=f32")


def test_the_logit_loss_is_the_teachers_divergence_times_t_squared(open_model):
    teacher = torch.tensor([[2 * math.log(3), 0], [0, 0]])  # 3/4 and 1/4 at T = 2
    divergence = 0.75 * math.log(0.75 / 0.5) + 0.25 * math.log(0.25 / 0.5)
    found = open_model().task.teacher_divergence(torch.zeros(2, 2), teacher, 2, {})
    assert found.item() == pytest.approx(4 * divergence / 2)


def test_each_layer_counts_alike_whatever_its_scale():
    teacher = [torch.ones(5, 3), torch.full((2, 6), 100.0)]
    student = [teacher[0], teacher[1] * 1.5]
    assert hidden_loss(student, teacher).item() == pytest.approx(0.25 / 2)


def test_the_loss_is_the_stated_mix(run_job):
    report = run_job(
        *PRUNED, "algorithm.alpha=0.7", "algorithm.hidden_weight=3", last_stage="train"
    ).report
    opened, logits, hidden = (
        np.array(report.curve(f"{name}_loss")) for name in ("task", "distillation", "hidden")
    )
    np.testing.assert_allclose(
        report.curve("loss"), 0.3 * opened + 0.7 * logits + 3 * hidden, rtol=1e-5
    )
    # At first the student is the teacher, so a row paired with another's outputs would show.
    assert logits[0] < 1e-6
    assert hidden[0] < 1e-5
    assert hidden[-1] > 1e-2


def test_stored_and_live_teachers_give_the_baselines_outputs(new_training):
    training, rows = new_training(), [7, 300, 12]
    live = NetworkOutputs(training.baseline, training.examples, training)
    live.layers = [1, 2]
    teachers = [open_teacher(live, training, max_bytes) for max_bytes in (1e9, 0)]
    assert [isinstance(teacher, StoredTeacher) for teacher in teachers] == [True, False]
    with torch.no_grad():
        alone = [
            training.network(**training.inputs([row]), output_hidden_states=True) for row in rows
        ]
        training.network.classifier.weight.zero_()  # the student moves on
    expected = [[out.hidden_states[layer][0].bfloat16() for out in alone] for layer in (1, 2)]
    for logits, hidden in (teacher(rows) for teacher in teachers):
        torch.testing.assert_close(logits, torch.cat([out.logits for out in alone]))
        torch.testing.assert_close(hidden, expected)


def test_another_student_reuses_the_teachers_outputs(run_job):
    run_job(*PRUNED, "algorithm.alpha=0.7", "algorithm.hidden_weight=3", last_stage="train")
    reused = run_job(*PRUNED, "algorithm.target_sparsity=0.3", last_stage="train").report.reused
    assert "teacher" in reused
    assert "train" not in reused


def test_logits_alone_on_the_rows_alone(run_job):
    outcome = run_job(
        *PRUNED, "algorithm.hidden_weight=0", "algorithm.spans_per_row=0", last_stage="train"
    )
    assert len(outcome.report.curve("distillation_loss")) == 10
    assert outcome.report.curve("hidden_loss") == []


@pytest.fixture(scope="module")
def trained(run_job):
    """A checkpoint that has learned the reviews."""
    return runner.load(run_job("algorithm=none").folder)


def with_other_vocabulary(network, folder):
    """It knows the words that matter, under other ids, and splits the rest into more tokens."""
    tiny.save(network, folder)
    words = [*tiny.VOCABULARY[:5], *tiny.BAD, *tiny.GOOD, "word", "a", *(f"##{c}" for c in "abcde")]
    vocabulary = {word: index for index, word in enumerate(words)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("save", [tiny.save, with_other_vocabulary])
def test_a_smaller_student_learns_from_unlabelled_rows_alone(run_job, trained, tmp_path, save):
    shape = {"dim": 16, "n_heads": 2, "hidden_dim": 32, "initializer_range": 0.1}
    torch.manual_seed(0)
    student = transformers.DistilBertForMaskedLM(tiny.config("distilbert", 1, **shape))
    unlabelled = [(text, "") for text, _ in tiny.reviews(320, seed=1)]
    outcome = run_job(
        "algorithm=distillation",
        f"model.id={tiny.save(trained, tmp_path / 'big')}",
        f"algorithm.student={save(student, tmp_path / 'small')}",
        f"data.path={tiny.write_splits(tmp_path / 'data', unlabelled)}",
        "train.learning_rate=1e-2",
        "train.epochs=5",
        "train.freeze_embeddings=false",
    )
    metrics = outcome.metrics
    assert metrics["baseline_parameters"] == trained.num_parameters() > 3 * metrics["parameters"]
    assert min(metrics["baseline_accuracy"], metrics["accuracy"]) > 0.9
    assert set(outcome.report.curve("task_loss")) == {0}
    assert bool(outcome.report.curve("hidden_loss")) == (save is tiny.save)
    peak = 1e-2 if save is tiny.save else 1e-2 / 3
    assert max(outcome.report.curve("learning_rate")) == pytest.approx(peak, rel=0.05)
    delivered = outcome.folder / "model"
    assert transformers.AutoConfig.from_pretrained(delivered).model_type == "distilbert"
    tokenizers = map(transformers.AutoTokenizer.from_pretrained, (delivered, tmp_path / "small"))
    assert len({tokenizer.convert_tokens_to_ids("good") for tokenizer in tokenizers}) == 1


def test_a_teachers_classes_are_matched_by_name(run_job, trained, classifier_folder, tmp_path):
    swapped = copy.deepcopy(trained)
    for parameter in swapped.classifier.parameters():
        parameter.data = parameter.data.flip(0)
    job = (
        "algorithm=distillation",
        f"model.id={classifier_folder}",
        f"algorithm.teacher={tmp_path}",
        "algorithm.alpha=1",
        "train.freeze_embeddings=false",
    )
    swapped.config.id2label = {0: "Positive", 1: "Negative"}
    tiny.save(swapped, tmp_path)
    outcome = run_job(*job)
    assert outcome.metrics["accuracy"] > 0.85 > outcome.metrics["baseline_accuracy"]
    assert "The teacher" not in outcome.report.warnings

    swapped.config.id2label = {0: "LABEL_0", 1: "LABEL_1"}
    tiny.save(swapped, tmp_path)
    assert "The teacher does worse" in run_job(*job, "train.epochs=1").report.warnings


@pytest.mark.parametrize(
    ("family", "labels", "message"),
    [
        ("bert", ("ham", "spam"), "It has: ham, spam"),
        ("bert", ("negative", "neutral", "positive"), "no head for this job's labels"),
        ("vit", tiny.CLASSES, "a vit model that is not one for text_classification"),
    ],
)
def test_a_teacher_of_something_else_is_refused(run_job, tmp_path, family, labels, message):
    teacher = tiny.save(tiny.classifier(family, labels), tmp_path)
    with pytest.raises(UserError, match=message):
        run_job("algorithm=distillation", f"algorithm.teacher={teacher}")
