"""Activation statistics, collected once for a model and a calibration set.

NNCF's own cache trusts any folder that exists, even a stale or a half-written one.
"""

from pathlib import Path
from typing import Any

import nncf

from runner.algorithms.weight_compression.phases import Phases
from runner.algorithms.weight_compression.settings import PER_CHANNEL
from runner.core.memory import free_unused_models, release_mapped_weights
from runner.plugins import Compression

FOLDER = "nncf"
RECORDED_SETTINGS = ["nncf", "weight_compression", "advanced_parameters"]


def calibration_options(model: Any, compression: Compression, phases: Phases) -> dict[str, Any]:
    rows, advanced = len(compression.calibration), nncf.AdvancedCompressionParameters()
    for method in ("awq", "scale_estimation", "gptq", "lora_correction"):
        # Each would otherwise pass over the rows beyond a limit of its own.
        getattr(advanced, f"{method}_params").subset_size = rows
    if compression.backend == "openvino":  # the only one on which NNCF can store them
        advanced.statistics_path = str(_shared_statistics(model, compression, phases))
    dataset = nncf.Dataset(compression.calibration)
    return {"dataset": dataset, "subset_size": rows, "advanced_parameters": advanced}


def forget_the_path(model: Any, options: dict[str, Any]) -> None:
    """NNCF records its settings in the IR, and people publish that file."""
    advanced = options.get("advanced_parameters")
    if advanced and advanced.statistics_path:
        recorded = model.get_rt_info(RECORDED_SETTINGS).astype(str)
        without_path = recorded.replace(repr(advanced.statistics_path), "None")
        model.set_rt_info(without_path, RECORDED_SETTINGS)


def _shared_statistics(model: Any, compression: Compression, phases: Phases) -> Path:
    """Collects statistics for every layer, metric and method, so that any recipe can load them."""

    def collect(folder: Path) -> None:
        # With every layer ignored, this call writes the statistics and compresses nothing.
        with phases.within("statistics"):
            nncf.compress_weights(
                compression.copy(model),
                mode=nncf.CompressWeightsMode.INT4_ASYM,
                group_size=PER_CHANNEL,
                dataset=nncf.Dataset(compression.calibration),
                subset_size=len(compression.calibration),
                ignored_scope=nncf.IgnoredScope(patterns=[".*"]),
                advanced_parameters=nncf.AdvancedCompressionParameters(
                    statistics_path=str(folder / FOLDER)
                ),
            )

    folder = compression.stored("statistics", {}, collect) / FOLDER
    free_unused_models()
    release_mapped_weights()
    return folder
