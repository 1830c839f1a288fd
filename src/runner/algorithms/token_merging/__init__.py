"""Merges a transformer's similar tokens, so that its later blocks have fewer to compute."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from runner.config import Config, Settings
from runner.core.errors import UserError
from runner.plugins import Algorithm, Preview
from runner.plugins.algorithm import search_advice
from runner.records.result import Result

if TYPE_CHECKING:
    from runner.training.hooks import Hooks

TEXT_TASKS = ("reranking", "text_embedding")
# Their positions are added to the embeddings, so attention does not depend on the tokens' order.
TEXT_TYPES = ("bert", "distilbert", "electra", "roberta", "xlm-roberta")


class TokenMergingSettings(Settings):
    token_reduction: Annotated[float, Field(gt=0, lt=1)] = 0.5  # on average over the blocks


class TokenMerging(Algorithm):
    Settings = TokenMergingSettings
    settings: TokenMergingSettings
    trains = True
    takes_steps = False
    can_continue = True
    # Two runtimes may merge different tokens where two pairs are about equally similar.
    rounds_activations = True
    needs_family = True
    tasks = ("image_classification", *TEXT_TASKS)
    backends = ("onnx", "openvino", "torch")  # on fx, NNCF would quantize the merged states
    # A text's merged length depends on its tokens, which the other backends' exporters refuse.
    backends_by_task = dict.fromkeys(TEXT_TASKS, ("openvino",))
    model_types = ("dinov2", "timm_vit", "vit", *TEXT_TYPES)
    advice_precedence = 3

    def check(self, config: Config) -> None:
        for name, settings in config.algorithm.items():
            is_of_pruning_alone = (
                name == "refit_pruning" and settings["speedup_against"] != "baseline"
            )
            if settings.get("target_speedup") and not is_of_pruning_alone:
                raise UserError(
                    f"The latency table of {name} does not cover token_merging. Set "
                    "algorithm.target_sparsity in place of algorithm.target_speedup."
                )

    def inspect(self, preview: Preview) -> None:
        from runner.algorithms.token_merging.schedule import schedule
        from runner.networks.surgery import find_units

        find_units(preview.network())  # refuses attention that depends on the tokens' positions
        if preview.task_model.predictor.length_unit != "tokens":
            schedule(self.settings.token_reduction, preview.network())

    def notes(self, result: Result) -> list[str]:
        reduction = result.metrics["token_reduction"]
        if result.facts.task in TEXT_TASKS:
            return [f"Merging leaves a long text {reduction:.0%} fewer tokens."]
        return [f"Merging leaves the average block {reduction:.0%} fewer tokens."]

    def advice(self, result: Result, config: Config, budget: float) -> str | None:
        milder = 0.7 * result.metrics["token_reduction"]
        fewer = f"merge fewer tokens with algorithm.token_reduction={milder:.2f}"
        return f"{fewer}, or {search_advice(budget)}"

    def hooks(self) -> "Hooks":
        from runner.algorithms.token_merging.schedule import Merger

        return Merger(self.settings.token_reduction)
