"""How a row reads, the same in the console and on the page."""

from collections.abc import Sequence

from runner.report.rows import Row
from runner.report.speed import TIMING_NOISE, against_faster_baseline

FORMS = {
    "accuracy": ("Accuracy", ".2%"),
    "perplexity": ("Perplexity", ".3f"),
    "kl_divergence": ("KL", ".4f"),
    "similarity": ("Similarity", ".3f"),
    "size_mb": ("MB", ",.1f"),
    "latency_ms": ("ms", ",.2f"),
    "tokens_per_second": ("Tokens/s", ".1f"),
}
FRONTS = {"latency_ms": "speed", "size_mb": "size"}


def cells(rows: Sequence[Row], winner: str | None) -> tuple[list[str], list[list[str]]]:
    """The headings, and each row's cells. A column that is empty throughout is left out."""
    keys = list(rows[0].settings)
    ends = [key.rpartition(".")[2] for key in keys]
    short = [
        end if ends.count(end) == 1 and key.startswith("algorithm") else key
        for key, end in zip(keys, ends, strict=True)
    ]
    table = [
        [("Job", row.job), *zip(short, row.settings.values(), strict=True), *_figures(row, winner)]
        for row in rows
    ]
    used = [place for place in range(len(table[0])) if any(line[place][1] for line in table)]
    return [table[0][place][0] for place in used], [
        [line[place][1] for place in used] for line in table
    ]


def _figures(row: Row, winner: str | None) -> list[tuple[str, str]]:
    metrics = against_faster_baseline(row.metrics)

    def shown(name: str) -> tuple[str, str]:
        title, form = FORMS[name]
        return title, format(metrics[name], form) if name in metrics else ""

    drop = speed = ""
    if "accuracy_drop" in metrics:
        middle, low, high = (
            100 * metrics[f"accuracy_drop{end}"] + 0 for end in ("", "_low", "_high")
        )
        drop = f"{middle:.2f} ({low:.2f} to {high:.2f})"
    if (speedup := metrics.get("speedup")) is not None:
        verdict = " slower" if speedup <= 1 - TIMING_NOISE else " no faster"
        speed = f"{speedup:.2f}x{verdict if speedup < 1 + TIMING_NOISE else ''}"
    status = "do not ship" if row.status == "finished" and not row.can_ship else row.status
    return [
        ("Status", "winner" if row.job == winner else status.replace("_", " ")),
        shown("accuracy"),
        ("Drop, points (95%)", drop),
        ("Agreement", f"{metrics['agreement']:.2%}" if row.quality == "agreement" else ""),
        *map(
            shown,
            (
                "perplexity",
                "kl_divergence",
                "similarity",
                "size_mb",
                "latency_ms",
                "tokens_per_second",
            ),
        ),
        ("Speed-up", speed),
        ("Pareto", ", ".join(word for cost, word in FRONTS.items() if cost in row.fronts)),
    ]
