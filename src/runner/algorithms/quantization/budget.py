"""The accuracy-aware mode: returns layers to float until the tuning rows lose little enough.

NNCF has such a mode only for OpenVINO and ONNX, and it names nodes, not modules.
"""

from collections.abc import Callable, Collection
from typing import Any

from runner import scopes
from runner.algorithms.quantization.sensitivity import rank_modules
from runner.core.errors import UserError
from runner.plugins import Compression
from runner.records.facts import Facts
from runner.scopes import Operation

QUANTIZED_TYPES = {"MatMul", "Convolution", "Embedding"}
ELEMENTWISE_TYPES = {"Add", "Multiply"}  # a transformer's stay float anyway
NAMES_SHOWN = 8


def within_budget(
    model: Any,
    quantize: Callable[[Collection[Operation]], Any],
    compression: Compression,
    ignored: Collection[Operation],
    budget: float,
    bits: int,
) -> Any:
    """Doubles the number of float layers until the drop is met, then bisects."""
    tuning, reporter = compression.tuning(), compression.reporter
    if 0 < budget * tuning.rows < 1:
        reporter.warn(
            f"One of the {tuning.rows} tuning rows is worth more than algorithm.max_drop, so no "
            "row may be lost. Give more training rows, or raise algorithm.tuning_samples.",
            "few_rows",
        )
    reference = tuning.logits(model)
    is_transformer = scopes.has_attention(compression.operations())
    types = QUANTIZED_TYPES if is_transformer else QUANTIZED_TYPES | ELEMENTWISE_TYPES
    candidates = [op for op in compression.operations() if op.types & types and op not in ignored]
    ranked: list[str] = []

    def attempt(count: int) -> tuple[Any, float]:
        quantized = quantize([op for op in compression.operations() if op.module in ranked[:count]])
        drop = tuning.drop(tuning.logits(quantized), reference)
        reporter.note(f"With {count} module(s) in float, the tuning rows lose {drop:.4f}.")
        return quantized, drop

    too_few, enough = -1, 0
    best, drop = attempt(enough)
    if drop > budget:
        network = compression.network()
        ranked += rank_modules(network, compression.task_model, candidates, tuning.batches, bits)
    while drop > budget:
        if enough >= len(ranked) - 1:
            raise UserError(
                f"With just one layer in int8, the tuning rows still lose {drop:.4f}, more than "
                f"algorithm.max_drop={budget}. Raise it, or train with algorithm=qat."
            )
        too_few, enough = enough, min(max(2 * enough, 1), len(ranked) - 1)
        best, drop = attempt(enough)
    # Each attempt calibrates anew, so the last quarter is not worth the wait.
    while enough - too_few > max(1, enough // 4):
        middle = (too_few + enough) // 2
        quantized, middle_drop = attempt(middle)
        if middle_drop <= budget:
            best, drop, enough = quantized, middle_drop, middle
        else:
            too_few = middle

    if enough:
        shown = ", ".join(ranked[: min(enough, NAMES_SHOWN)])
        reporter.note(f"Left in float: {shown}{', ...' if enough > NAMES_SHOWN else '.'}")
    reporter.facts(Facts(float_layers=ranked[:enough], tuning_drop=drop, tuning_rows=tuning.rows))
    return best
