"""Writes docs/results.md, its picture and the README's figures from benchmarks/figures/."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

HERE = Path(__file__).parent
FIGURES, ROOT = HERE / "figures", HERE.parent
# The template of each part of the README, by the word in the comment above that part.
README_PARTS = {"paragraph": "lead.md.jinja", "table": "headlines.md.jinja"}
README_PART = re.compile(r"(?s)(<!-- benchmarks/render.py writes this (\w+)\. -->\n).*?\n(?=\n)")
PLOTTED = {
    "float": "float",
    "peer": "NNCF alone",
    "int8": "plain int8",
    "refit": "refit_int8",
    "student": "student",
}


def read_runs() -> dict[str, Any]:
    return {file.stem: json.loads(file.read_text()) for file in FIGURES.glob("*.json")}


def pages(runs: Mapping[str, Any]) -> dict[Path, str]:
    """Returns the text that each page should have."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(HERE),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {
        "fixed": _fixed,
        "drop": _drop,
        "speed": _speed,
        "machine": _machine,
        "source": _source,
    }

    def part(match: re.Match[str]) -> str:
        return match[1] + templates.get_template(README_PARTS[match[2]]).render(runs)

    readme = (ROOT / "README.md").read_text("utf-8")
    return {
        ROOT / "docs/results.md": templates.get_template("results.md.jinja").render(runs),
        ROOT / "README.md": README_PART.sub(part, readme),
    }


def _fixed(value: float, digits: int = 3) -> str:
    return f"{round(value, digits) + 0:,.{digits}f}".replace("-", "\N{MINUS SIGN}")


def _drop(model: Mapping[str, Any], scale: int = 1, digits: int = 3) -> str:
    drop, low, high = (
        _fixed(scale * model[f"quality_drop{end}"], digits) for end in ("", "_low", "_high")
    )
    return f"{drop} ({low} to {high})"


def _speed(timing: Mapping[str, float]) -> str:
    if timing["least"] == timing["most"] == 1:
        return "1"
    return "{speedup:.2f} ({least:.2f} to {most:.2f})".format(**timing)


def _machine(run: Mapping[str, Any]) -> str:
    features = [name for name in ("VNNI", "bf16") if run[name.lower()]]
    cores = "1 core" if run["cores"] == 1 else f"{run['cores']} cores"
    return f"{run['cpu']} with {' and '.join(features) or 'neither VNNI nor bf16'}, {cores}"


def _source(run: Mapping[str, Any]) -> str:
    return f"Measured on {run['date']} at commit {run['commit']}, on this CPU: {_machine(run)}."


def frontier(models: Mapping[str, Any]) -> Figure:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    baseline = 100 * models["float"]["quality"]
    workloads = {"tokens": "128 tokens", "rows": "real rows"}
    for axes, (workload, title) in zip(
        figure.subplots(1, 2, sharey=True), workloads.items(), strict=True
    ):
        for (name, label), marker in zip(PLOTTED.items(), "sDo^v", strict=True):
            colour = "tab:blue" if name in ("refit", "student") else "grey"
            point = models[name][workload]["ms"], 100 * models[name]["quality"]
            axes.plot(*point, marker, color=colour, label=label)
        axes.axhline(baseline - 1, linestyle=":", color="grey", label="one point below float")
        axes.set(xlabel=f"Mean latency on {title} (ms)", ylim=(baseline - 2, baseline + 2))
        axes.set_xlim(left=0)
    figure.axes[0].set_ylabel("Accuracy (%)")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
    return figure


def main() -> None:
    runs = read_runs()
    for file, text in pages(runs).items():
        file.write_text(text, "utf-8")
    frontier(runs["classifier"]["figures"]).savefig(ROOT / "docs/frontier.png", dpi=110)


if __name__ == "__main__":
    main()
