"""Rewrites Whisper's graphs so that one frame stands for each group of padding frames.

The encoder keeps a clip's frames and a margin, and then one frame of each group, which counts as
the whole group in attention. It repeats those at its end, so its output has its usual shape. The
decoder finds the repeats, and attends to each of them once, with the same weight.
"""

import math
from typing import Any

import numpy as np
import openvino as ov
from openvino import opset13 as ops
from openvino.op.util import Variable, VariableInfo

from runner.core.errors import UnsupportedError
from runner.measure.parity import Gap
from runner.measure.saturation import ideal_runtime
from runner.plugins import Assembly
from runner.runtime.saved_model import SavedModel
from runner.tasks.speech_recognition.predictor import RATE

GROUP, MARGIN = 16, 16  # in the encoder's frames, of 20 ms each
STRIDE = 2  # frames of the features for each of the encoder's
ATTENTION = "ScaledDotProductAttention"
WINDOW_SECONDS, SHORT_SECONDS = 30, 3


def merge_and_check(assembly: Assembly) -> list[Gap]:
    """A full window must give what it gave, and the decoder the same logits on any states."""
    saved, predictor = SavedModel(assembly.folder), assembly.task_model.predictor
    encoder, decoder = saved.read("encoder"), saved.read("decoder")
    before = {"encoder": ideal_runtime(encoder), "decoder": ideal_runtime(decoder)}
    frames = encoder.output(0).get_partial_shape()[1].get_length()
    merge_in_encoder(encoder, frames)
    merge_in_decoder(decoder, frames)
    saved.replace("encoder", encoder)
    saved.replace("decoder", decoder)

    after = {name: ideal_runtime(saved.read(name)) for name in before}
    full, short = (
        predictor.synthetic_inputs(1, seconds * RATE, padded=False)
        for seconds in (WINDOW_SECONDS, SHORT_SECONDS)
    )
    gaps = []
    for inputs, reference in ((full, before), (short, before | {"encoder": after["encoder"]})):
        expected, found = (
            predictor.run_graphs(one, inputs)["logits"] for one in (reference, after)
        )
        gaps.append(Gap.between([expected], [found], assembly.rounds_activations))
    return gaps


def merge_in_encoder(encoder: ov.Model, frames: int) -> None:
    nodes = encoder.get_ordered_ops()
    norms = [node for node in nodes if node.get_type_name() == "MVN"]
    transposes = [node for node in nodes if node.get_type_name() == "Transpose"]
    attentions = _attentions(encoder)
    if not (norms and transposes and attentions):
        raise UnsupportedError(
            "The encoder is not laid out as Whisper's. Say algorithm=quantization."
        )
    readers = encoder.input(0).get_target_inputs()
    groups = _groups_of_padding(encoder.input(0), frames)
    places, whole = _integers(np.arange(frames)), _whole_frames(groups, frames)
    # The convolutions give all of the padding one value, so they stop just after its first frame.
    end = ops.multiply(ops.add(whole, _integers([2])), _integers(STRIDE))
    sound = ops.slice(encoder.input(0), _integers([0]), end, _integers([1]), _integers([2]))
    for reader in readers:
        reader.replace_source_output(sound.output(0))
    _gather_after(transposes[0].output(0), ops.minimum(places, whole))

    _gather_after(norms[0].input_value(0), _kept_frames(groups, frames))
    mask = _weights_of_frames(groups, frames)
    for node in nodes:
        if node.get_type_name() == "Reshape":
            _free_the_length(node, frames)
    for attention in attentions:
        attention.input(3).replace_source_output(mask)

    beyond = ops.maximum(ops.subtract(places, whole), _integers(0))
    sources = ops.add(ops.subtract(places, beyond), _floor_divide(beyond, GROUP))
    output = encoder.get_results()[0].input_value(0)
    names = output.get_names()
    output.get_tensor().set_names(set())
    _gather_after(output, sources).get_tensor().set_names(names)
    encoder.validate_nodes_and_infer_types()


def merge_in_decoder(decoder: ov.Model, frames: int) -> None:
    """It gives the same logits for any states, since it leaves out only exact repeats."""
    states = decoder.input("encoder_hidden_states")
    readers = states.get_target_inputs()
    firsts = frames - GROUP * np.arange(1, frames // GROUP + 1)
    first, last = (
        ops.gather(states, _integers(places), _integers(1))
        for places in (firsts, firsts + GROUP - 1)
    )
    spread = ops.reduce_max(ops.abs(ops.subtract(first, last)), _integers([0, 2]))
    is_repeated = ops.convert(ops.equal(spread, np.float32(0)), np.int32)
    kept = _kept_frames(ops.reduce_sum(is_repeated, _integers(0)), frames)
    merged = _once_for_each_sequence(decoder, ops.gather(states, kept, _integers(1)).output(0))
    for reader in readers:
        reader.replace_source_output(merged)
    length = ops.gather(ops.shape_of(merged, "i32"), _integers(1), _integers(0))
    groups = _floor_divide(ops.subtract(_integers(frames), length), GROUP - 1)
    mask = _weights_of_frames(groups, frames)
    for attention in _attentions(decoder):
        if ".encoder_attn/" in attention.get_friendly_name():
            attention.input(3).replace_source_output(mask)
    decoder.validate_nodes_and_infer_types()


def _attentions(graph: ov.Model) -> list[ov.Node]:
    return [node for node in graph.get_ordered_ops() if node.get_type_name() == ATTENTION]


def _groups_of_padding(features: ov.Output, frames: int) -> ov.Node:
    """Padding is the frames at the end that equal the last. A batch goes by its longest clip."""
    count = STRIDE * frames
    last = ops.gather(features, _integers([count - 1]), _integers(2))
    spread = ops.reduce_max(ops.abs(ops.subtract(features, last)), _integers([0, 1]))
    has_sound = ops.greater(spread, np.float32(0))
    # For each frame, how many groups there would be if the sound ended with it.
    room = np.maximum(frames - np.arange(count) // STRIDE - 1 - MARGIN, 0) // GROUP
    choices = ops.select(has_sound, _integers(room), _integers(room[0]))
    return ops.reduce_min(choices, _integers(0))


def _whole_frames(groups: ov.Node, frames: int) -> ov.Node:
    return ops.subtract(_integers(frames), ops.multiply(groups, _integers(GROUP)))


def _kept_frames(groups: ov.Node, frames: int) -> ov.Node:
    whole = _whole_frames(groups, frames)
    places = ops.range(_integers(0), ops.add(whole, groups), _integers(1), "i32")
    middles = ops.multiply(ops.subtract(places, whole), _integers(GROUP))
    middles = ops.add(middles, ops.add(whole, _integers(GROUP // 2)))
    return ops.select(ops.greater_equal(places, whole), middles, places)


def _weights_of_frames(groups: ov.Node, frames: int) -> ov.Output:
    """Returns the attention mask that makes a merged frame count as its group."""
    whole = _whole_frames(groups, frames)
    places = ops.range(_integers(0), ops.add(whole, groups), _integers(1), "i32")
    is_merged = ops.greater_equal(places, whole)
    weights = ops.select(is_merged, np.float32(math.log(GROUP)), np.float32(0))
    return ops.unsqueeze(weights, _integers([0, 1, 2])).output(0)


def _once_for_each_sequence(decoder: ov.Model, value: ov.Output) -> ov.Output:
    """Keeps a value as a state, so that only the first token computes it."""
    info = VariableInfo()
    info.variable_id = "merged_frames"
    info.data_type, info.data_shape = value.get_element_type(), value.get_partial_shape()
    variable = Variable(info)
    state = ops.read_value(value.get_node(), variable)
    decoder.add_variables([variable])
    decoder.add_sinks([ops.assign(state, variable)])
    return state.output(0)


def _gather_after(output: ov.Output, places: ov.Node) -> ov.Output:
    readers = output.get_target_inputs()
    gathered = ops.gather(output, places, _integers(1)).output(0)
    for reader in readers:
        reader.replace_source_output(gathered)
    return gathered


def _free_the_length(reshape: ov.Node, frames: int) -> None:
    pattern = reshape.input_value(1).get_node()
    if pattern.get_type_name() == "Constant" and list(pattern.get_data()[:2]) == [0, frames]:
        free = pattern.get_data().copy()
        free[1] = 0  # keeps the input's own size
        reshape.input(1).replace_source_output(ops.constant(free).output(0))


def _floor_divide(values: ov.Node, divisor: int) -> ov.Node:
    """The CPU divides integers as floats, so the remainder goes first."""
    multiples = ops.subtract(values, ops.floor_mod(values, _integers(divisor)))
    return ops.divide(multiples, _integers(divisor))


def _integers(values: Any) -> ov.Node:
    return ops.constant(np.asarray(values, np.int32))
