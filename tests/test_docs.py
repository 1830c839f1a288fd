"""Every command that the manual shows must compose and make a plan."""

import re
import shlex
from pathlib import Path

import pytest
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser

from runner.planning import plan
from runner.planning.compose import compose_values

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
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
    "mine.pth": "",
    "chats.jsonl": "",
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
