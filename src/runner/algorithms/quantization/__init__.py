"""Post-training int8 quantization with NNCF, on any backend."""

from collections.abc import Collection
from dataclasses import asdict
from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveInt

from runner import scopes
from runner.algorithms.quantization.embeddings import to_four_bits, token_table
from runner.config import Config, Fraction
from runner.core.errors import UnsupportedError
from runner.plugins import Compression, Measurement, Pace, Preview
from runner.quantization.algorithm import Int8Algorithm, QuantizationSettings
from runner.records.facts import Facts
from runner.records.result import Metrics, Result
from runner.scopes import Operation

OverflowFix = bool | Literal["first_layer"]
LARGE_VOCABULARY = 100_000  # tokens, as multilingual models have
FOUR_BIT_TABLE = (
    "The vocabulary is large, so its table of tokens gets 4 bits. To keep 8, say "
    "algorithm.embedding_bits=8."
)


class PostTrainingSettings(QuantizationSettings):
    overflow_fix: OverflowFix | Literal["auto"] = "auto"  # type: ignore[assignment]
    batchnorm_samples: NonNegativeInt = 0  # rows on which batch norm adapts to the quantizers
    max_drop: Fraction | None = None  # layers return to float until the tuning rows lose no more
    tuning_samples: PositiveInt = 300
    embedding_bits: Literal["auto", 8, 4] = "auto"  # of a text model's table of tokens


class Quantization(Int8Algorithm):
    Settings = PostTrainingSettings
    settings: PostTrainingSettings
    takes_several_graphs = True

    def tuning_samples(self) -> int:
        return 0 if self.settings.max_drop is None else self.settings.tuning_samples

    def seconds(self, pace: Pace) -> float:
        once = 5 + 0.15 * pace.million_weights + 3 * pace.calibration_rows * pace.row_seconds
        return once if self.settings.max_drop is None else 4 * once  # it tries several times

    def check(self, config: Config) -> None:
        if self.settings.batchnorm_samples and config.backend.name != "torch":
            raise UnsupportedError(
                f"The {config.backend.name} backend folds batch norm into the weights, so there "
                "is none to adapt. Say backend=torch, or algorithm.batchnorm_samples=0."
            )
        if self.settings.embedding_bits == 4 and config.backend.name != "openvino":
            raise UnsupportedError("embedding_bits=4 needs backend=openvino. Say that, or 8.")

    def inspect(self, preview: Preview) -> None:
        preview.check_scopes("algorithm.quantization.ignored_scopes", self.settings.ignored_scopes)
        needs_one_graph = self.settings.max_drop is not None or self.settings.embedding_bits == 4
        if needs_one_graph and preview.task_model.predictor.graphs:
            raise UnsupportedError(
                "algorithm.max_drop and embedding_bits=4 take only a model that is one graph. "
                "Say algorithm=quantization, and leave layers float with algorithm.ignored_scopes."
            )

    def apply(self, model: Any, compression: Compression) -> Any:
        settings, overflow_fix = self.settings, self._overflow_fix(compression)
        switches = asdict(settings.switches()) | {"overflow_fix": overflow_fix}
        compression.reporter.facts(Facts.model_validate(switches))
        ignored = scopes.under(settings.float_scopes(), compression.operations())
        if self._wants_four_bits(compression) and (table := token_table(compression, ignored)):
            # First, so that the ranges are calibrated on what the rounded table gives.
            model, ignored = to_four_bits(model, compression, table), [*ignored, table]
            if settings.embedding_bits == "auto":
                compression.reporter.note(FOUR_BIT_TABLE)
        if settings.max_drop is None:
            return self._quantize(model, compression, ignored, overflow_fix)
        from runner.algorithms.quantization.budget import within_budget

        bits = 7 if settings.switches().overflow_fix else 8

        def attempt(more: Collection[Operation]) -> Any:
            copy = compression.copy(model)
            return self._quantize(copy, compression, {*ignored, *more}, overflow_fix)

        return within_budget(model, attempt, compression, ignored, settings.max_drop, bits)

    def measure(self, measurement: Measurement) -> Metrics:
        budget, drop = self.settings.max_drop, measurement.metrics.get("quality_drop", 0)
        if budget is not None and drop > budget:
            measurement.reporter.warn(
                f"The saved model does not keep its budget: it loses {drop:.4f} on the evaluation "
                f"rows, and algorithm.max_drop is {budget}. The tuning rows met that budget, but a "
                "few hundred rows measure a drop only roughly.",
                "tuning_drop_exceeded",
            )
        return {}

    def notes(self, result: Result) -> list[str]:
        facts = result.facts
        if facts.tuning_drop is None:
            return []
        return [
            f"{len(facts.float_layers)} module(s) were left in float, for a drop of "
            f"{facts.tuning_drop:.4f} on {facts.tuning_rows} training rows."
        ]

    def advice(self, result: Result, config: Config, budget: float) -> str | None:
        if (limit := self.settings.max_drop) is not None:
            return (
                f"tune on more rows to a tighter budget, such as algorithm.max_drop={limit / 2:g} "
                "algorithm.tuning_samples=1000, or train with algorithm=qat."
            )
        return (
            f"try algorithm=quantization_within_gate gate.max_quality_drop={budget:g}, which "
            "leaves the most sensitive layers in float."
        )

    def _wants_four_bits(self, compression: Compression) -> bool:
        if self.settings.embedding_bits != "auto":
            return self.settings.embedding_bits == 4
        # With max_drop, a table in 4 bits could not return to float as the other layers do.
        if compression.backend != "openvino" or self.settings.max_drop is not None:
            return False
        tokens: int = compression.task_model.checkpoint.config.get("vocab_size", 0)
        return tokens >= LARGE_VOCABULARY

    def _overflow_fix(self, compression: Compression) -> OverflowFix:
        from runner.algorithms.quantization.overflow import only_the_first_layer_is_at_risk

        chosen = self.settings.overflow_fix
        if chosen != "auto":
            return chosen
        if not self.settings.switches().overflow_fix:
            return False
        if self.settings.is_for_any_cpu:
            return True
        network, operations = compression.network(), compression.operations()
        first_only = only_the_first_layer_is_at_risk(network, operations, compression.example)
        return "first_layer" if first_only else True

    def _quantize(
        self, model: Any, compression: Compression, ignored: Collection[Operation], fix: OverflowFix
    ) -> Any:
        from runner.algorithms.quantization import fx_repairs
        from runner.algorithms.quantization.tied_table import halve_tied_tables
        from runner.networks.batch_norm import adapt_batch_norm

        settings, batches = self.settings, compression.calibration
        attends = scopes.has_attention(compression.operations())
        names = compression.node_names(model, ignored)
        quantized = settings.quantize(model, batches, names, is_transformer=attends, fix=fix)
        if compression.backend == "openvino" and fix is True:
            halve_tied_tables(quantized)
        if compression.backend == "fx":
            quantized = fx_repairs.repaired(quantized, names)
        if settings.batchnorm_samples:
            adapt_batch_norm(quantized, batches, settings.batchnorm_samples)
        return quantized
