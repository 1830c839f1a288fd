"""Reference files: the metrics and counts that a job in CI is expected to give."""

import io
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import NonNegativeFloat

from runner.config import GateConfig, Settings
from runner.core import limits
from runner.core.errors import UserError, suggest
from runner.core.files import written_aside
from runner.records.result import Metrics, needs_a_baseline

FORMAT = 1
SECTIONS = ("metrics", "counts")
EXACT = ("parameters", "baseline_parameters", "eval_samples", "eval_tokens")
# A reference is written with these and the task's metrics. Timings belong to one machine.
WRITTEN = ("agreement", "similarity", "sparsity", "activation_sparsity", "size_mb")
FRACTIONS = re.compile("accuracy|agreement|sparsity|f1|spearman|pearson|_drop|_at_10|_overlap")
TIMINGS = ("_ms", "speedup", "throughput", "_per_second", "_seconds", "time/", "peak_rss", "memory")


class Expected(Settings):
    value: float
    tolerance: NonNegativeFloat | None = None  # None: the usual one for the metric


def check(gate: GateConfig) -> None:
    if gate.write_reference and gate.reference is None:
        raise UserError("gate.write_reference needs a place. Add gate.reference=FILE.yaml.")
    if gate.reference and not gate.write_reference:
        read(gate.reference)
    elif gate.reference and gate.reference.exists() and gate.reference.stat().st_size:
        try:
            read(gate.reference)
        except UserError:
            raise UserError(
                f"gate.write_reference would replace {gate.reference}, which is not a reference "
                "file. Name another file, or remove that one."
            ) from None


def read(file: Path) -> dict[str, Expected]:
    try:
        content = file.read_bytes()
        # Unlike PyYAML, OmegaConf refuses a repeated key, which would drop checks.
        document = OmegaConf.to_container(OmegaConf.load(io.BytesIO(content)))
    except OSError as error:
        raise UserError(
            f"Cannot read gate.reference {file}: {error.strerror or error}. To make it from a "
            "job, add gate.write_reference=true."
        ) from None
    except RecursionError:
        raise limits.too_deep(file) from None
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        raise UserError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    entries = dict(document) if isinstance(document, Mapping) else {}
    if (found := str(entries.pop("format", FORMAT))) != str(FORMAT):
        raise UserError(f"{file} has format {found}, and this release reads {FORMAT}. Upgrade it.")
    for section in SECTIONS:
        if isinstance(entries.get(section), Mapping):
            inner = entries.pop(section)
            for name in inner.keys() & entries.keys():
                raise UserError(f"{file} has {name} twice. Keep one.")
            entries |= inner
    if not entries:
        raise UserError(f"{file} expects nothing. Write it with gate.write_reference=true.")
    return {str(name): _expected(str(name), entry, file) for name, entry in entries.items()}


def write(file: Path, metrics: Metrics, task_metrics: Collection[str] = ()) -> None:
    names = {*WRITTEN, *task_metrics, *(f"baseline_{name}" for name in task_metrics)}
    expected = {
        name: {"value": round(value, 6), "tolerance": round(_usual_tolerance(name, value), 6)}
        for name, value in metrics.items()
        if name in names
    }
    counts = {name: value for name, value in metrics.items() if _is_count(name)}
    file.parent.mkdir(parents=True, exist_ok=True)
    with written_aside(file) as aside:
        document = {"format": FORMAT, "metrics": expected, "counts": counts}
        aside.write_text(yaml.safe_dump(document, sort_keys=False))


def misses(file: Path, metrics: Metrics, *, is_alone: bool = False) -> list[str]:
    """A model that `is_alone` has no baseline, so figures that need one are not checked."""
    entries = read(file)
    if is_alone:
        entries = {name: entry for name, entry in entries.items() if not needs_a_baseline(name)}
    if not entries:
        return ["All its figures compare two models, and this job scored one."]
    lines = []
    for name, expected in entries.items():
        value, tolerance = expected.value, expected.tolerance
        tolerance = _usual_tolerance(name, value) if tolerance is None else tolerance
        wanted = f"{name}: expected {value:.10g}" + f" ± {tolerance:g}" * bool(tolerance)
        if name not in metrics:
            lines.append(f"{wanted}, found no such metric. {suggest(name, metrics)}")
        elif round(abs(metrics[name] - value), 9) > tolerance:
            lines.append(f"{wanted}, found {metrics[name]:.10g}.")
    return lines


def _expected(name: str, entry: Any, file: Path) -> Expected:
    try:
        return Expected.model_validate(entry if isinstance(entry, Mapping) else {"value": entry})
    except ValueError:
        raise UserError(
            f"{name} in {file} should be a number, or such as {{value: 0.9, tolerance: 0.01}}."
        ) from None


def _usual_tolerance(name: str, value: float) -> float:
    if _is_count(name):
        return 0
    if name == "similarity":  # one changed token changes the rest of an answer
        return 0.05
    if FRACTIONS.search(name):
        return 0.01
    return abs(value) * (0.25 if any(word in name for word in TIMINGS) else 0.01)


def _is_count(name: str) -> bool:
    return name.startswith("num_") or name in EXACT
