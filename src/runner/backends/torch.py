"""Compresses the torch network itself, on the job's device."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runner.core.hardware import use_exact_cuda
from runner.plugins import Backend, Inputs, Outputs
from runner.records.result import TORCH_FOLDER


class Torch(Backend):
    kept_in = TORCH_FOLDER
    uses_device = True
    takes_generative = True

    def convert(self, network: Any, folder: Path) -> None:
        self.save(network, folder)

    def load(self, folder: Path) -> Any:
        use_exact_cuda()
        # Never in fp16: that would round the weights and the rotary frequencies that are saved.
        return self._on_cpu(folder).to(self.conversion.device)

    def save(self, model: Any, folder: Path) -> None:
        from runner.networks.store import save_network

        save_network(_in_f32(model), folder)

    def adapt_inputs(self, model: Any, inputs: Inputs) -> Any:
        from runner.networks.calling import arguments, device_of, to_device

        return arguments(model, to_device(inputs, device_of(model)))

    def outputs(self, model: Any, batches: Sequence[Inputs]) -> list[Outputs]:
        from runner.networks.calling import network_outputs

        model = _in_f32(model)
        return [network_outputs(model, inputs, self.conversion.output_names) for inputs in batches]

    def nodes(self, model: Any) -> None:
        return None

    def export(self, saved: Path, folder: Path) -> None:
        from runner.backends.tracing import trace_to_ir

        trace_to_ir(self._on_cpu(saved), self.conversion, folder)

    def _on_cpu(self, folder: Path) -> Any:
        from runner.networks.store import load_network

        return load_network(folder, trust_remote_code=self.conversion.trust_remote_code)


def _in_f32(network: Any) -> Any:
    """Casts the network to f32 in place."""
    import torch

    from runner.networks.fixed_hooks import decompress_to

    return decompress_to(network, torch.float32)
