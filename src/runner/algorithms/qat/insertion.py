"""Has NNCF place and calibrate quantizers, and moves them onto the network that is training."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from runner import scopes
from runner.algorithms.qat.settings import QatSettings
from runner.core.errors import UserError
from runner.data.batching import Stream
from runner.networks import nncf_internals, quantizers
from runner.networks.batch_norm import adapt_batch_norm
from runner.networks.calling import arguments, to_device
from runner.networks.masks import zero_masked
from runner.networks.operations import list_operations
from runner.networks.quantizers import PLACES, Entry
from runner.scopes import FEATURE_ENCODER, TYPE, Operation
from runner.training.hooks import Training


def insert_quantizers(training: Training, settings: QatSettings) -> None:
    network = training.network
    operations = list_operations(network, training.predictor)
    batches = Stream(
        lambda inputs: arguments(network, to_device(inputs, training.device)),
        training.calibration(),
    )
    frozen = [TYPE + FEATURE_ENCODER] if settings.float_feature_encoder else []
    ignored = [one.node for one in scopes.under(settings.float_scopes() + frozen, operations)]
    stream = batches.tracked(training.reporter, "Calibrating")
    with nncf_internals.activation_modes(_modes(operations, settings)):
        # NNCF's overflow fix only widens the ranges, and trained weights would fill them again.
        options = {"is_transformer": scopes.has_attention(operations), "fix": False}
        calibrated = settings.quantize(network.eval(), stream, ignored, **options)
    # NNCF worked on a copy. The optimizer and the other algorithms hold the original's tensors.
    entries = _adjusted(calibrated, _weighted_layers(network, operations), batches[0], settings)
    if not entries:
        raise UserError("qat found nothing to quantize. Check algorithm.qat.ignored_scopes.")
    quantizers.attach(network, entries)
    state = calibrated.state_dict()
    network.load_state_dict({name: state[name] for name in network.state_dict()})
    zero_masked(network)
    adapt_batch_norm(network, batches, settings.batchnorm_samples)


def _modes(operations: Sequence[Operation], settings: QatSettings) -> dict[str, str]:
    """The last rule that names an operation wins."""
    modes: dict[str, str] = {}
    for rule in settings.activation_modes:
        named = (op for op in operations if scopes.is_under(rule.target_scopes, op))
        modes |= {operation.node: rule.mode for operation in named}
    return modes


def _adjusted(
    calibrated: Any, layers: Mapping[str, nn.Module], inputs: Collection[str], settings: QatSettings
) -> list[Entry]:
    entries: dict[Any, Entry] = {}
    for number, entry in enumerate(quantizers.describe(calibrated)):
        identity: Any = number
        if not quantizers.is_quantizer(entry):
            entry["trainable"] = False
        elif layer := _weight_owner(entry, layers):
            entry["trainable"] = layer.weight.requires_grad
            is_summed = not isinstance(layer, nn.Embedding)
            entry["module_config"]["half_range"] = is_summed and settings.switches().overflow_fix
        elif nncf_internals.locate(entry[PLACES][0])[0] in inputs and not settings.quantize_inputs:
            continue
        else:
            # Query, key and value each get a copy of one quantizer. Trained apart, they would
            # drift, and the runtime would have to quantize their input three times.
            ranges = quantizers.module_of(calibrated, entry).state_dict().values()
            identity = repr([entry["module_config"], [tensor.tolist() for tensor in ranges]])
        if entries.setdefault(identity, entry) is not entry:
            entries[identity][PLACES] += entry[PLACES]
    return list(entries.values())


def round_weights(training: Training) -> None:
    """NNCF's export clips one step lower than its training does. Rounded weights need no clip."""
    network = training.network
    layers = _weighted_layers(network, list_operations(network, training.predictor))
    with torch.no_grad():
        for entry in quantizers.describe(network):
            if quantizers.is_quantizer(entry) and (layer := _weight_owner(entry, layers)):
                layer.weight.copy_(quantizers.module_of(network, entry)(layer.weight))


def _weighted_layers(network: Any, operations: Sequence[Operation]) -> dict[str, nn.Module]:
    """Returns each layer with a weight, by NNCF's name for the call that uses it."""
    kinds = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Embedding)
    modules = {operation.node: network.get_submodule(operation.module) for operation in operations}
    return {node: module for node, module in modules.items() if isinstance(module, kinds)}


def _weight_owner(entry: Entry, layers: Mapping[str, nn.Module]) -> Any:
    node, argument = nncf_internals.locate(entry[PLACES][0])
    return layers.get(node) if argument == 1 else None
