"""Turns a step of a descent into a job's algorithms and overrides."""

from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from runner.plugins import Route
from runner.records.search import SearchPlan
from runner.sweep.search.descent import Step

MOST_MERGED = 0.5  # of the tokens
DEEPEST_CUT = 0.97  # of the weights. With a bound, a speed-up that is out of reach is no error
DEPTH_EXPONENT, FEWEST_BLOCKS = 0.6, 3  # twice the speed keeps 4 blocks of 6
PRUNING = "algorithm.refit_pruning"


def algorithms_of(route: Route, step: Step, *, quantizes: bool) -> list[str]:
    levers = {
        "token_merging": route.merges,
        "refit_pruning": route.prunes,
        "distillation": step.trains,
        "quantization": quantizes,
    }
    return [name for name, is_pulled in levers.items() if is_pulled]


def settings_of(plan: SearchPlan, route: Route, step: Step, source: Path | None) -> list[str]:
    """`source` is the folder of the job that this one goes on from."""
    settings, by_pruning = [], step.speedup
    if route.merges:
        # The two levers multiply, and each loses least while it is mild.
        share = min(1 - step.speedup ** (-0.5 if route.prunes else -1), MOST_MERGED)
        by_pruning *= 1 - share
        settings.append(f"algorithm.token_merging.token_reduction={share:.2f}")
    if route.prunes:
        settings += _pruning(plan, by_pruning)
        settings.append(f"{PRUNING}.cuts={1 if source else 3}")
    if route.blocks and not plan.is_for_size:
        blocks = max(round(route.blocks / step.speedup**DEPTH_EXPONENT), FEWEST_BLOCKS)
        settings.append(f"{PRUNING}.max_blocks={blocks}")
    if step.trains:
        settings += ["algorithm.distillation.hidden_layers=2", "train.eval_rows=0", *route.settings]
    if source:
        settings.append(f"train.start_from={quoted(source)}")
    if plan.pads_rows:
        settings.append("export.min_length=auto")
    return settings


def quoted(folder: Path) -> str:
    return QuotedString(str(folder).replace("${", "\\${"), Quote.single).with_quotes()


def _pruning(plan: SearchPlan, speedup: float) -> list[str]:
    samples = f"{PRUNING}.refit_samples=256"
    if plan.is_for_size:
        return [f"{PRUNING}.target_sparsity={1 - 1 / speedup:.3f}", samples]
    return [
        f"{PRUNING}.target_speedup={speedup:.2f}",
        f"{PRUNING}.speedup_against=unpruned",
        f"{PRUNING}.max_sparsity={DEEPEST_CUT}",
        samples,
    ]
