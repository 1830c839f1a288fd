"""Compresses the OpenVINO IR itself."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner import hardware
from runner.plugins import Backend, Inputs

if TYPE_CHECKING:
    import numpy as np
    import torch


class OpenVINO(Backend):
    def convert(self, network: torch.nn.Module, export_task: str, folder: Path) -> None:
        # ov.convert_model cannot trace BERT. Given no ov_config, this writes true f32.
        from optimum.exporters.openvino import export_from_model

        from runner.models.quantizers import is_quantized

        export_from_model(network, folder, task=export_task, stateful=False)
        if is_quantized(network):
            from runner.backends.int8_weights import store_weights_as_int8

            model = store_weights_as_int8(self.load(folder))
            for file in folder.glob("openvino_model.*"):
                file.unlink()  # not overwritten: the model's float weights are mapped from it
            self.save(model, folder)

    def load(self, folder: Path) -> Any:
        from runner.measure.runtime import read_ir

        return read_ir(folder)

    def save(self, model: Any, folder: Path) -> None:
        import openvino as ov

        from runner.measure.runtime import IR_FILE

        ov.save_model(model, folder / IR_FILE, compress_to_fp16=False)

    def adapt_inputs(self, model: Any, inputs: Inputs) -> Any:
        from runner.measure.runtime import ir_inputs

        return ir_inputs(model, inputs)

    def logits(self, model: Any, batches: Sequence[Inputs]) -> list[np.ndarray]:
        from runner.measure.runtime import EXACT, Runtime

        return list(map(Runtime(model, EXACT).logits, batches))

    def ideal_logits(self, model: Any, batches: Sequence[Inputs]) -> list[np.ndarray]:
        from runner.measure.saturation import can_saturate, in_float_arithmetic

        saturates = hardware.cpu_is_x86_without_vnni() and can_saturate(model)
        return self.logits(in_float_arithmetic(model) if saturates else model, batches)

    def export(self, saved: Path, folder: Path) -> None:
        # A copy, not a link: editing the delivered file must not change the cache.
        for file in saved.glob("openvino_model.*"):
            shutil.copyfile(file, folder / file.name)
