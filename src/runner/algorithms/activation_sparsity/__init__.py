"""Zeroes the small inputs of a transformer's linear layers."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from runner import scopes
from runner.config import Settings
from runner.core.errors import UnsupportedError, UserError
from runner.plugins import Algorithm, Compression, Measurement, Preview
from runner.records.facts import Facts
from runner.records.result import TORCH_FOLDER, Metrics, Result
from runner.scopes import Operation, Scopes

MEASURED_ROWS = 128
ALL_BLOCKS = "all linear layers but the last"

Share = Annotated[float, Field(gt=0, lt=1)]


class Target(Settings):
    sparsity: Share
    target_scopes: Scopes


class ActivationSparsitySettings(Settings):
    sparsity: Share = 0.25  # for every linear layer but the last, unless there are rules
    sparsity_by_scopes: list[Target] = []
    ignored_scopes: Scopes = []

    def targets(self) -> list[tuple[str, float]]:
        rules = [(", ".join(rule.target_scopes), rule.sparsity) for rule in self.sparsity_by_scopes]
        return rules or [(ALL_BLOCKS, self.sparsity)]


class ActivationSparsity(Algorithm):
    Settings = ActivationSparsitySettings
    settings: ActivationSparsitySettings
    needs_calibration = True
    rounds_activations = True
    excludes = ("qat", "quantization")
    backends = ("torch",)

    def inspect(self, preview: Preview) -> None:
        settings, operations = self.settings, preview.operations()
        if not scopes.has_attention(operations):
            raise UnsupportedError(
                "activation_sparsity is for transformers, and this model has no attention. Try "
                "algorithm=quantization."
            )
        prefix = "algorithm.activation_sparsity"
        preview.check_scopes(f"{prefix}.ignored_scopes", settings.ignored_scopes)
        for rule in settings.sparsity_by_scopes:
            preview.check_scopes(f"{prefix}.sparsity_by_scopes", rule.target_scopes)
        self._scope_by_layer(operations)

    def apply(self, model: Any, compression: Compression) -> Any:
        from runner.algorithms.activation_sparsity.thresholds import insert_sparsifiers

        targets = [share for _, share in self.settings.targets()]
        placed = self._scope_by_layer(compression.operations())
        with compression.reporter.phase("sparsifier_calibration"):
            insert_sparsifiers(model, placed, targets, compression.calibration)
        return model

    def measure(self, measurement: Measurement) -> Metrics:
        from runner.algorithms.activation_sparsity.thresholds import count_zeros
        from runner.networks.store import load_network

        config, reporter = measurement.config, measurement.reporter
        network = load_network(
            measurement.folder / TORCH_FOLDER, trust_remote_code=config.model.trust_remote_code
        )
        batches = reporter.track("Counting zeros", measurement.batches(MEASURED_ROWS))
        zeros, sizes = count_zeros(network.to(config.device), batches)
        reporter.facts(Facts(activation_targets=self.settings.targets()))
        return {"activation_sparsity": zeros.total() / sizes.total()} | {
            f"activation_sparsity/{scope}": zeros[scope] / sizes[scope] for scope in sorted(sizes)
        }

    def _scope_by_layer(self, operations: Sequence[Operation]) -> dict[Operation, int]:
        settings = self.settings
        linears = [operation for operation in operations if "Linear" in operation.types]
        groups = [scopes.under(rule.target_scopes, linears) for rule in settings.sparsity_by_scopes]
        placed: dict[Operation, int] = {}
        for scope, group in enumerate(groups or [linears[:-1]]):
            kept = [op for op in group if not scopes.is_under(settings.ignored_scopes, op)]
            if not kept:
                name, _ = settings.targets()[scope]
                raise UserError(
                    f"activation_sparsity has no linear layer left in {name}. "
                    "Check its sparsity_by_scopes and ignored_scopes."
                )
            for operation in kept:
                if placed.setdefault(operation, scope) != scope:
                    raise UserError(
                        f"{operation.module} is under two rules of sparsity_by_scopes. Make one "
                        "of them narrower."
                    )
        return placed

    def notes(self, result: Result) -> list[str]:
        notes = []
        for number, (scope, target) in enumerate(result.facts.activation_targets):
            measured = result.metrics[f"activation_sparsity/{number}"]
            notes.append(f"{measured:.1%} of the inputs of {scope} are zero (target {target:.0%}).")
        return [*notes, "No runtime gains from zeros in activations yet, so expect no speed-up."]
