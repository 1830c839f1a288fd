"""The model card, which tells whoever gets only the `model/` folder what it is."""

import json
import re

import yaml

from runner.checkpoints.source_card import CARD_FILE
from runner.config import Config
from runner.core.redact import redact
from runner.data.words import WORD
from runner.records.result import Result
from runner.report import public, summary
from runner.report.pages import conditions, templates

MARKUP = re.compile(r"[\\`*\[\]<>|&~]|(?<![^\W_])_|_(?![^\W_])")
COMMIT = re.compile(r"[0-9a-f]{40}")
SENTENCE_TAGS = {"text_embedding": "sentence-similarity", "reranking": "text-ranking"}


def write_card(result: Result, config: Config) -> None:
    folder, found = result.model_folder, result.environment
    digest, source = found.get("model_digest", ""), config.model.id
    student, saved = found.get("student"), json.loads((folder / "config.json").read_bytes())
    notes = [*summary.notes(result, config), summary.demo_notice(result, config)]
    card = templates(autoescape=False).get_template("card.md.jinja")
    text = card.render(
        header=_header(result),
        text=_as_text,
        result=result,
        config=config,
        verdict=summary.gate_verdict(result),
        error=public.error(result),
        task=found.get("task"),
        source=summary.short_name(source),
        version=f"commit {digest}" if COMMIT.fullmatch(digest) else f"content digest {digest[:16]}",
        student=student and summary.short_name(student),
        data=summary.short_name(found.get("data", "")),
        command=public.command(result.overrides),
        comparison=summary.comparison(result),
        notes=[public.text(note) for note in notes if note],
        conditions=conditions(result),
        warnings=[warning for _, warning in public.warnings(result)],
        found=found,
        static_shapes=summary.recommends_static_shapes(result),
        model_type=saved["model_type"],
        one_logit_classes=len(saved.get("id2label", ())) == 1 and saved.get("class_names"),
        has_offsets=(folder / "tokenizer.json").exists(),
        word_pattern=WORD.pattern,
    )
    (folder / CARD_FILE).write_text(redact(text), encoding="utf-8", errors="backslashreplace")


def _header(result: Result) -> str:
    """Returns the Hub's metadata. The Hub takes only one of its own ids as the base model."""
    from huggingface_hub import ModelCardData

    found = result.environment
    sentence_tag = SENTENCE_TAGS.get(found.get("task", ""))
    is_quantized = any(result.metrics.get(f"num_{kind}") for kind in ("int8", "int4", "nf4"))
    metadata = ModelCardData(
        base_model=found.get("hub_id"),
        base_model_relation="quantized" if found.get("hub_id") and is_quantized else None,
        library_name="sentence-transformers" if sentence_tag else "openvino",
        pipeline_tag=sentence_tag or found.get("export_task", "").removesuffix("-with-past"),
        tags=["openvino"],
        **{"license": "unknown"} | found.get("licence", {}),
    )
    return yaml.safe_dump(metadata.to_dict(), allow_unicode=True)


def _as_text(value: object) -> str:
    return MARKUP.sub(r"\\\g<0>", " ".join(str(value).split()))
