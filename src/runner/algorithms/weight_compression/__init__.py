"""Stores weights in fewer bits with NNCF. Activations stay float."""

from dataclasses import asdict
from typing import Any

from runner.algorithms.weight_compression import layers
from runner.algorithms.weight_compression.settings import (
    PER_CHANNEL,
    TOKENS_PER_STEP,
    Recipe,
    WeightCompressionSettings,
)
from runner.config import Config
from runner.core.errors import UnsupportedError, UserError
from runner.plugins import Algorithm, Compression, Measurement, Pace, Preview, Task
from runner.records.facts import Facts
from runner.records.result import MODEL_FOLDER, Metrics, Result

MUCH_IN_FLOAT = 0.2  # far more than biases and norms come to
DISTILLATION_MEMORY = 7  # times the f32 size


class WeightCompression(Algorithm):
    Settings = WeightCompressionSettings
    settings: WeightCompressionSettings
    takes_several_graphs = True
    excludes = ("qat", "quantization")
    # NNCF would average a batch into one sample, and cannot store batches of two sizes.
    calibrates_by_row = True
    advice_precedence = 1

    def check(self, config: Config) -> None:
        if self.settings.mode != "auto":  # the task then makes no difference
            Recipe.resolve(self.settings, config.backend.name, generates=False)

    def configure_for_task(self, config: Config, task: type[Task]) -> None:
        self._recipe = Recipe.resolve(
            self.settings, config.backend.name, generates=task.predictor_class.generates
        )
        self.needs_calibration = self._recipe.needs_data or bool(self.settings.distillation_steps)
        self.uses_device = bool(self.settings.distillation_steps)
        self._usual_row_tokens = config.calibration.max_tokens // 2
        if self.settings.distillation_steps and not task.predictor_class.generates:
            raise UnsupportedError(
                "distillation_steps is for language models. For this task, say "
                "algorithm=int4_awq, or algorithm=refit_distil_int8."
            )

    def tuning_samples(self) -> int:
        return self.settings.distillation_steps * TOKENS_PER_STEP // self._usual_row_tokens

    def memory_factor(self) -> float:
        return DISTILLATION_MEMORY if self.settings.distillation_steps else 0

    def seconds(self, pace: Pace) -> float:
        per_million = 0.06 + 0.25 * self._recipe.needs_data + 3 * self.settings.gptq
        tokens = self.settings.distillation_steps * TOKENS_PER_STEP
        return float(per_million * pace.million_weights + 5 * tokens * pace.token_seconds)

    def digest(self) -> Any:
        return asdict(self._recipe)

    def inspect(self, preview: Preview) -> None:
        settings = self.settings
        preview.check_scopes("algorithm.weight_compression.ignored_scopes", settings.ignored_scopes)
        if settings.group_size not in ("auto", PER_CHANNEL):
            layers.group_size(settings, preview.operations())
        if self.needs_calibration and preview.config.calibration.batch_size > 1:
            preview.reporter.warn(
                "weight_compression reads each calibration batch row by row, since NNCF would "
                "average it into one sample. Its weights are those of calibration.batch_size=1.",
                "setting_unused",
            )
        if settings.sensitivity_metric != "auto" and self._recipe.ratio == 1:
            preview.reporter.warn(
                "sensitivity_metric does nothing at ratio=1, where no layer is left to choose. "
                "Lower algorithm.ratio.",
                "setting_unused",
            )

    def apply(self, model: Any, compression: Compression) -> Any:
        import nncf

        from runner.algorithms.weight_compression import forms, statistics
        from runner.algorithms.weight_compression.phases import Phases

        recipe, reporter = self._recipe, compression.reporter
        group_size = self._group_size(compression)
        reporter.facts(Facts(weight_recipe=asdict(recipe) | {"group_size": group_size}))
        has_scopes = self.settings.ignored_scopes
        ignored = layers.ignored(self.settings, compression.operations()) if has_scopes else []
        if recipe.distillation_steps:
            from runner.algorithms.weight_compression.recovery import Recovery

            recovery = Recovery(model, self.settings, compression)
        options, phases = recipe.nncf_options(group_size), Phases(reporter)
        with phases.watching(), forms.prepared(model, compression, ignored) as more:
            if recipe.needs_data:
                options |= statistics.calibration_options(model, compression, phases)
            try:
                compressed = nncf.compress_weights(model, **more | options)
            except nncf.InvalidGroupSizeError as error:
                raise UserError(
                    f"A group size of {group_size} does not divide the width of "
                    f"{str(error).splitlines()[-1].strip()}. Set another algorithm.group_size."
                ) from error
        statistics.forget_the_path(compressed, options)
        if self.settings.awq is True and "awq" not in phases.seconds:
            reporter.warn(
                "AWQ was skipped: NNCF found no 4-bit layer of a kind that it can rescale. The "
                "result is that of algorithm.awq=false.",
                "setting_unused",
            )
        if recipe.distillation_steps:
            with reporter.phase("distillation"):
                recovery.tune(compressed)
        return forms.finished(compressed, compression)

    def measure(self, measurement: Measurement) -> Metrics:
        from runner.measure.graph import count_low_bit_values
        from runner.runtime.saved_model import SavedModel

        counts, warn = measurement.metrics, measurement.reporter.warn
        in_4_bits = counts["num_int4_layers"] + counts["num_nf4_layers"]
        model = SavedModel(measurement.folder / MODEL_FOLDER)
        in_float = 1 - count_low_bit_values(model) / counts["parameters"]
        is_asked_for = self.settings.ignored_scopes or self._recipe.backup_mode == "none"
        if in_float > MUCH_IN_FLOAT and not is_asked_for:
            warn(
                f"About {in_float:.0%} of the weights stayed float, in layers that NNCF does not "
                "recognise on this backend. It knows the most on backend=openvino.",
                "weights_left_float",
            )
        elif self._recipe.is_4_bit and not in_4_bits:
            warn(
                f"No layer is in {self._recipe.mode}. Only linear layers take 4 bits, and the "
                "last one only with all_layers=true. Check ignored_scopes and ratio.",
                "weights_left_float",
            )
        elif self.settings.backup_mode.startswith("int8") and not counts["num_int8_layers"]:
            warn("backup_mode does nothing here, since no layer is left for it.", "setting_unused")
        return {}

    def notes(self, result: Result) -> list[str]:
        recipe, recovery, notes = result.facts.weight_recipe, result.facts.recovery, []
        if recipe and not recipe["mode"].startswith("int8"):
            shown = [f"{key}={recipe[key]}" for key in ("mode", "group_size", "ratio")]
            shown += [key for key, value in recipe.items() if value is True]
            notes.append(f"The recipe was {', '.join(shown)}.")
        if recovery and recovery.after < recovery.before:
            notes.append(
                f"{recovery.steps} steps of distillation took the KL divergence on held-out "
                f"training text from {recovery.before:.3f} to {recovery.after:.3f}."
            )
        return notes

    def advice(self, result: Result, config: Config, budget: float) -> str | None:
        recipe = result.facts.weight_recipe
        if str(recipe.get("mode")).startswith("int8"):
            return "leave the most sensitive layers in float with algorithm.ignored_scopes."
        if recipe.get("ratio", 1) < 1:
            return "try algorithm=int8_weights."
        if not any(recipe.get(method) for method in ("awq", "gptq", "distillation_steps")):
            return "try algorithm=int4_awq."
        if recipe.get("distillation_steps") or "perplexity" not in result.metrics:
            return "try algorithm=int4_mixed."
        return "try algorithm=int4_mixed, or algorithm=int4_distilled for the same size."

    def _group_size(self, compression: Compression) -> int:
        if not self._recipe.is_4_bit:
            return PER_CHANNEL
        size = layers.group_size(self.settings, compression.operations())
        if self.settings.group_size == "auto" and size == PER_CHANNEL:
            compression.reporter.warn(
                "No usual group size divides every layer's width, so each output has one scale, "
                "which is coarse for 4 bits. Put the odd layers in ignored_scopes.",
                "coarse_group_size",
            )
        return size
