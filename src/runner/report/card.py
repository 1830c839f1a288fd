"""The model card, which tells whoever gets only the `model/` folder what it is."""

import json
import re
import shlex

from runner.config import Config
from runner.core.redact import redact
from runner.core.result import Result
from runner.report import summary
from runner.report.pages import conditions, templates

CARD_FILE = "README.md"
MARKUP = re.compile(r"[\\`*\[\]<>|&~]|(?<![^\W_])_|_(?![^\W_])")
COMMIT = re.compile(r"[0-9a-f]{40}")


def write_card(result: Result, config: Config) -> None:
    folder, found = result.model_folder, result.environment
    digest, source = found.get("model_digest", ""), config.model.id
    student = found.get("student")
    card = templates(autoescape=False).get_template("card.md.jinja")
    text = card.render(
        text=_as_text,
        result=result,
        config=config,
        task=found.get("task"),
        source=summary.short_name(source),
        version=f"commit {digest}" if COMMIT.fullmatch(digest) else f"content digest {digest[:16]}",
        student=student and summary.short_name(student),
        data=summary.short_name(found.get("data", "")),
        command=" ".join(shlex.join(result.overrides).splitlines()),
        comparison=summary.comparison(result),
        notes=[
            *summary.notes(result, config),
            *filter(None, [summary.demo_notice(result, config)]),
        ],
        conditions=conditions(result),
        warnings=dict.fromkeys(result.warnings),
        found=found,
        static_shapes=summary.recommends_static_shapes(result),
        model_type=json.loads((folder / "config.json").read_bytes())["model_type"],
    )
    (folder / CARD_FILE).write_text(redact(text), encoding="utf-8", errors="backslashreplace")


def _as_text(value: object) -> str:
    return MARKUP.sub(r"\\\g<0>", " ".join(str(value).split()))
