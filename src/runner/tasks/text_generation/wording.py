"""What the summary and the model card say of a language model."""

from pathlib import Path

from runner.config import Config
from runner.plugins import Wording
from runner.records.result import Result


class GenerationWording(Wording):
    snippet = Path(__file__).with_name("snippet.py.jinja")
    pipeline_tag = "text-generation"
    agreement = "The models agree on the likeliest next token at {:.1%} of the positions."
    demo_notice = (
        "This ran on the bundled sample, a few pages of model-written text. To calibrate and score "
        "on text like yours, add data.path=FILE or data=wikitext2."
    )

    def notes(self, result: Result, config: Config) -> list[str]:
        metrics, notes = result.metrics, []
        if "kl_divergence" in metrics:
            notes.append(
                f"The KL divergence from the baseline is {metrics['kl_divergence']:.4f}, where 0 "
                "means the same predictions."
            )
        if "similarity" in metrics:
            notes.append(
                f"The answers to {metrics['similarity_prompts']} prompts have a similarity of "
                f"{metrics['similarity']:.3f} to the baseline's, where 1 means the same answers."
            )
        if result.facts.kv_cache_precision and config.runtime.precision != "f32":
            notes.append(
                "These figures use OpenVINO's defaults, as a deployment would: it stores the KV "
                f"cache in {result.facts.kv_cache_precision}, and may quantize activations as it "
                "runs. To measure the cost of the compressed weights alone, add "
                "runtime.precision=f32."
            )
        return notes
