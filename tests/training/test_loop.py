import random

import pytest
import torch

from runner import UserError
from runner.training.batching import shuffled_batches, unpadded_batches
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


def test_a_nan_loss_stops_the_job(new_training):
    with pytest.raises(UserError, match=r"Lower train\.learning_rate"):
        train(new_training("train.learning_rate=1e30"), [], "train")


def test_batches_hold_rows_of_like_length():
    generator = random.Random(0)
    lengths = [generator.randint(3, 60) for _ in range(4000)]
    batches = shuffled_batches(lengths, 32, generator)
    padded = sum(max(lengths[row] for row in rows) * len(rows) for rows in batches)
    assert padded < 1.05 * sum(lengths)
    assert unpadded_batches([5, 3, 5, 5], 2) == [[1], [0, 2], [3]]
