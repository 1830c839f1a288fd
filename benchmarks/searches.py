"""`experiment=fastest` on real models, each against plain int8 and its library's own int8."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import texts
import timing
from workspace import DATA, Figures, Workspace, scores

from runner.records.sweep import Sweep
from runner.report.points import budget_used, gain_of, what_it_is

BUDGET = "gate.max_quality_drop=0.01"
MINUTES, WITH_A_FINE_TUNE = 20, 40  # the second is the default
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SINGLE_ROWS = 200  # enough for a cascade's slow rows to have their share


def distilbert(work: Workspace) -> Figures:
    return _classifier(work, "model=distilbert", checkpoint=DISTILBERT)


def bert(work: Workspace) -> Figures:
    return _classifier(work, "model=bert")


def bert_preset(work: Workspace) -> Figures:
    """`experiment=bert_sst2_fastest`, which is one fixed recipe after its own fine-tune."""
    data, untimed = f"data.path={DATA / 'sst2'}", "benchmark.enabled=false"
    models = {"preset": work.job("preset", "experiment=bert_sst2_fastest", data, untimed)}
    fine_tuned = work.folder / "preset/baseline"
    models["int8"] = work.job("int8", "model=bert", f"model.id={fine_tuned}", data, untimed)
    lines = texts.as_lines(work.folder, texts.sst2("train"))
    work.peer("peer", "int8.py", "SequenceClassification", fine_tuned, lines)
    models["peer"] = work.scored("peer-scores", work.model("peer"), data)
    batches = timing.real_rows(texts.sst2("validation"), work.model("int8"), SINGLE_ROWS)
    timings = timing.compare({name: work.model(name) for name in models}, rows=batches)
    return {name: figures | timings[name] for name, figures in models.items()}


def modernbert(work: Workspace) -> Figures:
    # optimum-intel cannot export this architecture, so the peer quantizes our float IR.
    model = ("model=custom", "model.id=answerdotai/ModernBERT-base")
    return _classifier(work, *model, for_the_peer="0/model")


def tagger(work: Workspace) -> Figures:
    data = f"data.path={DATA / 'wikineural'}"
    figures, sweep = work.search("model=ner", data, BUDGET, f"search.minutes={MINUTES}")
    lines = texts.as_lines(work.folder, texts.wikineural("train"))
    work.peer("peer", "int8.py", "TokenClassification", "dslim/bert-base-NER", lines)
    return figures | _compare(work, sweep, data, texts.wikineural("validation"), SINGLE_ROWS)


def embedder(work: Workspace) -> Figures:
    name = "sentence-transformers/all-MiniLM-L6-v2"
    return _for_retrieval(work, "model=minilm", name, texts.cranfield("corpus"))


def reranker(work: Workspace) -> Figures:
    pairs = list(zip(cycle(texts.cranfield("queries")), texts.cranfield("corpus")))
    return _for_retrieval(work, "model=reranker", "cross-encoder/ms-marco-MiniLM-L6-v2", pairs)


def _classifier(
    work: Workspace,
    *model: str,
    checkpoint: str | None = None,
    for_the_peer: str = "0/baseline",
) -> Figures:
    data = f"data.path={DATA / 'sst2'}"
    minutes = MINUTES if checkpoint else WITH_A_FINE_TUNE
    figures, sweep = work.search(*model, data, BUDGET, f"search.minutes={minutes}")
    lines = texts.as_lines(work.folder, texts.sst2("train"))
    source = checkpoint or sweep.folder / for_the_peer
    work.peer("peer", "int8.py", "SequenceClassification", source, lines)
    return figures | _compare(work, sweep, data, texts.sst2("validation"), SINGLE_ROWS)


def _for_retrieval(work: Workspace, model: str, name: str, rows: Sequence[Any]) -> Figures:
    data = f"data.path={DATA / 'cranfield'}"
    figures, sweep = work.search(model, data, BUDGET, f"search.minutes={MINUTES}")
    work.peer("peer", "sentence_int8.py", name, DATA / "cranfield")
    return figures | _compare(work, sweep, data, rows, 3, batch_size=32)


def _compare(
    work: Workspace,
    sweep: Sweep,
    data: str,
    rows: Sequence[Any],
    count: int,
    batch_size: int = 1,
) -> Figures:
    results = dict(zip(sweep.jobs, sweep.results(), strict=True))
    int8, winner = results["1"], results[str(sweep.winner)]
    models = {
        "int8": scores(int8.folder),
        "winner": scores(winner.folder) | {"model": what_it_is(winner)},
        "peer": work.scored("peer-scores", work.model("peer"), data),
    }
    folders: dict[str, Path] = {"int8": int8.model_folder, "winner": winner.model_folder}
    batches = timing.real_rows(rows, int8.model_folder, count, batch_size)
    folders["peer"] = work.model("peer")
    timings = timing.compare(folders, rows=batches)
    points = [
        {
            "model": what_it_is(point),
            "speedup": round(
                gain_of(point, is_for_size=False) / gain_of(int8, is_for_size=False), 2
            ),
            "drop": round(point.metrics["tuning_quality_drop"], 5),
            "bound": round(point.metrics["tuning_quality_drop_bound"], 5),
            "is_kept": budget_used(point) <= 1,
        }
        for point in sweep.point_results()
        if point.status == "finished"
    ]
    missed = [scores(one.folder) for one in sweep.results()[2:] if one.status == "gate_failed"]
    figures = {name: own | timings[name] for name, own in models.items()}
    return figures | {"points": points, "missed": missed}
