"""Every command that the manual shows must compose and make a plan."""

import importlib
import re
import shlex
from pathlib import Path

import pytest
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser

from runner.config import Config
from runner.planning import plan
from runner.planning.compose import compose_values
from runner.plugins import registry

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TEXTS = [page.read_text("utf-8") for page in PAGES]
SHOWN = re.compile(r"^ +(?:python -m )?runner (.+?)(?:  +#.*)?$", re.MULTILINE)
COMMANDS = [
    command
    for page in [*PAGES, ROOT / "conf/config.yaml"]
    for command in SHOWN.findall(page.read_text("utf-8"))
    if "=" in command
]
FILES = {
    "reviews.csv": "text,label",
    "nncf.json": '{"algorithm": "quantization"}',
    "expected.yaml": "accuracy: 0.9",
    "texts.csv": "text",
    "classes.txt": "",
    "mine.pth": "",
    "chats.jsonl": "",
    "questions.jsonl": "",
    "my_task.yaml": "",
    "my_conf/model/support_bert.yaml": "defaults: [bert]\nid: my/checkpoint",
}


def jobs_of(command, folder):
    arguments = shlex.split(command)
    if "--config-dir" in arguments:
        at = arguments.index("--config-dir")
        arguments[at : at + 2] = [f"hydra.searchpath=[file://{folder / arguments[at + 1]}]"]
    # An interval is the sweeper's to sample, so one of its ends stands for it.
    given = [re.sub(r"interval\(([^,]*),.*", r"\1", one) for one in arguments if one != "-m"]
    (jobs,) = BasicSweeper.split_arguments(OverridesParser.create().parse_overrides(given), None)
    assert len(jobs) == 1 or "-m" in arguments
    return jobs


@pytest.mark.parametrize("command", dict.fromkeys(COMMANDS))
def test_a_command_makes_a_plan(command, tmp_path, request):
    if "small_weights" in command or "packed" in command:
        request.getfixturevalue("example_plugin")
    for name, content in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    for name in ("photos", "clips", "reviews", "documents", "sentences", "questions"):
        (tmp_path / name).mkdir()
    for overrides in jobs_of(command, tmp_path):
        config = plan.resolve(compose_values(overrides), overrides, tmp_path)
        assert "export" in plan.make_plan(config).stages


def test_the_commands_were_found():
    assert len(COMMANDS) > 25
    assert "model=bert algorithm=movement_sparsity" in COMMANDS


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_to_a_page_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]
            assert anchor in slugs, f"{target}#{anchor}"


def is_documented(name):
    return any(re.search(rf"`(\w+\.)?{re.escape(name)}[`=/]", text) for text in TEXTS)


def test_every_key_is_documented():
    keys = set()
    for section, field in Config.model_fields.items():
        inner = getattr(field.annotation, "model_fields", None)
        keys |= {f"{section}.{key}" for key in inner} if inner else {section}
    # One table lists the keys of both training runs, without their section.
    keys = {re.sub(r"^(finetune|train)\.", "", key) for key in keys}
    for name in registry.names("algorithm"):
        keys |= set(registry.load("algorithm", name).Settings.model_fields)
    assert [key for key in sorted(keys) if not is_documented(key)] == []


def test_every_metric_is_documented(run_job, lm_job):
    pruned = run_job("algorithm=refit_int8", "benchmark.enabled=true", "benchmark.serving=true")
    names = {*pruned.metrics, *run_job(*lm_job("llama"), "benchmark.enabled=true").metrics}
    for task in registry.names("task"):
        plugin = registry.load("task", task)
        names |= {metric.name for metric in (*plugin.quality_metrics, plugin.likeness_metric)}
    names = {re.sub(r"^(baseline|f32)_", "", name) for name in names}
    names = {re.sub(r"^(time|peak_rss_mb)/.*", r"\1/NAME", name) for name in names}
    names = {re.sub(r"^(finetune/(probe|holdout))_.*", r"\1_NAME", name) for name in names}
    assert [name for name in sorted(names) if not is_documented(name)] == []


def test_the_published_figures_are_those_that_the_benchmarks_wrote(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    render = importlib.import_module("render")
    for page, text in render.pages(render.read_runs()).items():
        assert page.read_text("utf-8") == text, "Run benchmarks/render.py."


def test_each_recipe_that_the_help_recommends_exists():
    recommended = re.findall(r"^(algorithm=\w+) ", (ROOT / "conf/help.txt").read_text(), re.M)
    assert len(recommended) > 4
    for override in recommended:
        assert compose_values([override])["algorithm"]
