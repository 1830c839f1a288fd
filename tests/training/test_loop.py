import random
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn.utils import get_total_norm

from runner import UserError
from runner.data.batching import PADDING_LOGIT, Batches, shuffled_batches
from runner.networks.calling import to_device
from runner.plugins import UNLABELLED, Example
from runner.training.hooks import Hooks
from runner.training.loop import train


class Spy(Hooks):
    def __init__(self):
        self.rows, self.types = [], set()

    def after_forward(self, training, step):
        self.rows += step.rows
        self.types.add(step.outputs.logits.dtype)


@pytest.mark.parametrize("bf16", [False, True])
def test_each_epoch_sees_each_row_once_in_the_chosen_precision(new_training, bf16):
    training, spy = new_training("train.epochs=2", "train.batch_size=100", bf16=bf16), Spy()
    assert train(training, [spy], "train") == {"train/steps": 8}
    assert sorted(spy.rows[:320]) == sorted(spy.rows[320:]) == list(range(320))
    assert spy.rows[:320] != spy.rows[320:]
    assert spy.types == {torch.bfloat16 if bf16 else torch.float32}
    assert training.network.dtype == torch.float32


def test_frozen_embeddings_stay_and_a_hooks_penalty_is_trained_on(new_training):
    class Penalty(Hooks):
        def after_forward(self, training, step):
            step.compression_loss += 100 * training.network.classifier.weight.abs().sum()

    training = new_training("train.epochs=2", "train.learning_rate=0.05")
    embeddings, head = training.network.get_input_embeddings(), training.network.classifier
    before, size = embeddings.weight.clone(), head.weight.abs().sum().item()
    train(training, [Penalty()], "train")
    assert torch.equal(embeddings.weight, before)
    assert head.weight.abs().sum() < size / 3


def test_accumulated_batches_make_the_step_of_one_big_batch(new_training):
    def weights_after(*overrides):
        training = new_training("train.epochs=1", "train.learning_rate=1e-3", *overrides)
        examples = training.examples[:100]
        examples[::3] = [replace(example, label=UNLABELLED) for example in examples[::3]]
        training.examples = examples
        assert train(training, [], "train") == {"train/steps": 4}
        return training.network.classifier.weight

    whole = weights_after("train.batch_size=32")
    parts = weights_after("train.batch_size=8", "train.gradient_accumulation_steps=4")
    torch.testing.assert_close(parts, whole, atol=1e-6, rtol=0)
    assert (whole - new_training().network.classifier.weight).abs().max() > 1e-3


def test_gradients_are_clipped(new_training):
    norms = []

    class Norm(Hooks):
        def after_backward(self, training, step):
            norms.append(get_total_norm([p.grad for p in training.parameters().values()]).item())

    train(new_training("train.epochs=1", "train.max_grad_norm=0.01"), [Norm()], "train")
    assert norms == pytest.approx([0.01] * 10, rel=1e-3)


def test_it_scores_before_training_and_after_each_epoch(new_training, recorder):
    def accuracy():
        examples = training.task_model.eval_examples
        inputs = to_device(training.task_model.predictor.collate(examples), training.device)
        predicted = training.network(**inputs).logits.argmax(-1).tolist()
        return sum(row.label == n for row, n in zip(examples, predicted, strict=True)) / 100

    training = new_training("train.epochs=3", "train.learning_rate=3e-3")
    before = accuracy()
    train(training, [], "train")
    events = [event for event in recorder.events if "eval/accuracy" in event.get("values", ())]
    assert [event["step"] for event in events] == [0, 10, 20, 30]
    assert recorder.curve("eval/accuracy")[::3] == [before, accuracy()]
    assert before != accuracy()


def test_a_nan_loss_stops_the_job(new_training):
    with pytest.raises(UserError, match=r"Lower train\.learning_rate"):
        train(new_training("train.learning_rate=1e30"), [], "train")


def test_batches_hold_rows_of_like_length():
    generator = random.Random(0)
    lengths = [generator.randint(3, 60) for _ in range(4000)]
    batches = shuffled_batches(lengths, 32, generator)
    padded = sum(max(lengths[row] for row in rows) * len(rows) for rows in batches)
    assert padded < 1.05 * sum(lengths)


def test_unpadded_batches_give_their_outputs_in_the_rows_order():
    examples = [Example(row, length) for row, length in enumerate([5, 3, 5, 5])]
    task = SimpleNamespace(
        collate=lambda rows: np.array([[r.features] * r.length for r in rows]),
        least_batch_tokens=0,
        group_rows=None,
        length_unit="tokens",
    )
    batches = Batches(task, examples, 2)
    assert [batch[:, 0].tolist() for batch in batches] == [[1], [0, 2], [3]]
    assert batches.in_order(batches)[:, -1].tolist() == [0, PADDING_LOGIT, 2, 3]


@pytest.mark.parametrize(("width", "share"), [(8, 1 / 16), (64, 1)])
def test_a_wider_encoder_gets_a_lower_rate(new_training, recorder, width, share):
    settings = ("train.epochs=1", "train.learning_rate=1e-3", f"train.rate_for_width={width}")
    train(new_training(*settings), [], "train")
    assert max(recorder.curve("learning_rate")) == pytest.approx(1e-3 * share)


def test_bf16_batches_are_padded_to_few_lengths(new_training):
    exact, padded = new_training(), new_training(bf16=True)
    for row in range(20):
        ids, more = (one.inputs([row])["input_ids"][0].tolist() for one in (exact, padded))
        assert more == ids + [0] * (-len(ids) % 4)
