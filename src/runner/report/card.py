"""The model card, which tells whoever gets only the `model/` folder what it is."""

import json
import re
from typing import Any

import yaml

from runner.checkpoints.source_card import CARD_FILE
from runner.config import Config
from runner.core.files import short_name
from runner.core.redact import redact
from runner.plugins import registry
from runner.records.result import Result
from runner.report import public, summary
from runner.report.pages import conditions, templates
from runner.report.plugins import wording_of

MARKUP = re.compile(r"[\\`*\[\]<>|&~]|(?<![^\W_])_|_(?![^\W_])")
COMMIT = re.compile(r"[0-9a-f]{40}")


def write_card(result: Result, config: Config) -> None:
    folder, facts = result.model_folder, result.facts
    digest, student, source = facts.model_digest, facts.student, config.model.id
    notes = [*summary.notes(result, config), summary.demo_notice(result, config)]
    card = templates(autoescape=False).get_template("card.md.jinja")
    text = card.render(
        header=_header(result),
        text=_as_text,
        result=result,
        config=config,
        verdict=summary.gate_verdict(result),
        error=public.error(result),
        source=short_name(source),
        version=f"commit {digest}" if COMMIT.fullmatch(digest) else f"content digest {digest[:16]}",
        student=student and short_name(student),
        data=short_name(facts.data or ""),
        command=public.command(result.overrides),
        comparison=summary.comparison(result),
        notes=[public.text(note) for note in notes if note],
        conditions=conditions(result),
        warnings=[warning for _, warning in public.warnings(result)],
        facts=facts,
        static_shapes=summary.recommends_static_shapes(result),
        wording=wording_of(result),
        snippet=_snippet(result, config),
    )
    (folder / CARD_FILE).write_text(redact(text), encoding="utf-8", errors="backslashreplace")


def _snippet(result: Result, config: Config) -> str:
    """Returns the task's example of how its users' own library runs the model."""
    wording, folder = wording_of(result), result.model_folder
    loader = templates(autoescape=False)
    template = loader.get_template("snippet.py.jinja")
    if wording.snippet:
        template = loader.from_string(wording.snippet.read_text("utf-8"))
    is_exact = config.runtime.precision == "f32"
    options = ['ov_config={"INFERENCE_PRECISION_HINT": "f32"}'] if is_exact else []
    trust = ["trust_remote_code=True"] if config.model.trust_remote_code else []
    snippet: str = template.render(
        config=config,
        facts=result.facts,
        saved=json.loads((folder / "config.json").read_bytes()),
        has_offsets=(folder / "tokenizer.json").exists(),
        is_exact=is_exact,
        loading=", ".join(["folder", *options, *trust]),
        reading=", ".join(["folder", *trust]),
        **wording.snippet_values(result),
    )
    return snippet


def _header(result: Result) -> str:
    """Returns the Hub's metadata. The Hub takes only one of its own ids as the base model."""
    from huggingface_hub import ModelCardData

    facts, wording = result.facts, wording_of(result)
    export_task = registry.load("task", str(facts.task)).predictor_class.export_task
    is_quantized = any(result.metrics.get(f"num_{kind}") for kind in ("int8", "int4", "nf4"))
    licence: dict[str, Any] = {"license": "unknown"} | facts.licence
    metadata = ModelCardData(
        base_model=facts.hub_id,
        base_model_relation="quantized" if facts.hub_id and is_quantized else None,
        library_name=wording.library,
        pipeline_tag=wording.pipeline_tag or export_task,
        tags=["openvino"],
        **licence,
    )
    return yaml.safe_dump(metadata.to_dict(), allow_unicode=True)


def _as_text(value: object) -> str:
    return MARKUP.sub(r"\\\g<0>", " ".join(str(value).split()))
