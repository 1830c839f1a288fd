"""How many tokens an NLI model can read in a given time.

The figure follows from the model's size and the kind of CPU. A timing would vary with the load,
and two jobs with the same settings would then be scored on different rows.
"""

from typing import Any

from runner.core import devices, hardware

# Of one core on a transformer, in operations a second.
BF16_RATE, F32_RATE, GPU_RATE = 290e9, 70e9, 10e12
MOST_USEFUL_CORES = 8
MOST_CANDIDATES = 4  # classes of one row that the teacher is asked about
# The weights of a block, in squares of its width. A decoder's also attends to the encoder.
ENCODER_BLOCK, DECODER_BLOCK = 12, 16


def affordable_tokens(config: Any, minutes: float, *, in_bf16: bool, on_gpu: bool = False) -> float:
    """`config` is the model's, as transformers loads it."""
    blocks = ENCODER_BLOCK * config.num_hidden_layers
    blocks += DECODER_BLOCK * getattr(config, "decoder_layers", 0)
    operations = 2 * blocks * config.hidden_size**2
    gains_from_bf16 = in_bf16 and hardware.cpu_gains_from_bf16(**hardware.cpu_identity())
    cores = min(devices.usable_cores(), MOST_USEFUL_CORES)
    rate = cores * (BF16_RATE if gains_from_bf16 else F32_RATE)
    return float(60 * minutes * (GPU_RATE if on_gpu else rate) / operations)
