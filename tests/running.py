"""Runs a model of a task without a job around it."""

from functools import partial
from types import SimpleNamespace

from runner.data.batching import Batches
from runner.measure.quality import chosen_metric, compare
from runner.measure.saturation import ideal_outputs
from runner.networks.calling import network_outputs
from runner.plugins import Task
from runner.runtime.ports import stacked


def network_logits(opened, batch_size=16):
    """The torch network's logits on the evaluation rows."""
    network, predictor = opened.load_network(), opened.predictor
    batches = Batches(predictor, opened.eval_examples, batch_size)
    return batches.run(lambda inputs: network_outputs(network, inputs, predictor.output_names))


def runtime_logits(runtime, inputs):
    return stacked(runtime.outputs(inputs))


def scores(opened, logits, baseline_logits, metric=None):
    """The metrics that a job would report for these logits."""
    task = opened.task
    comparison = task.comparison_class(opened, opened, logits, baseline_logits)
    quality = chosen_metric(task, metric, by_labels=task.is_labelled)
    return compare(comparison, quality) | comparison.further_metrics()


def bare_classifier():
    """As much of a classifier's `TaskModel` as ranking a network's units needs."""
    task = SimpleNamespace(sensitivity_terms=partial(Task.sensitivity_terms, None))
    predictor = SimpleNamespace(
        output_names=("logits",),
        length_unit="tokens",
        read_outputs=lambda outputs, _: outputs["logits"],
    )
    return SimpleNamespace(task=task, predictor=predictor)


def ideal_logits(model, batches):
    return list(map(stacked, ideal_outputs(model, batches)))
