"""Runs published benchmarks, and writes their figures to benchmarks/figures/ and the manual.

    DATA=FOLDER python benchmarks/run.py NAME...

Run it on an idle machine. Jobs and peers that have finished in --work are not run again.
"""

import argparse
from pathlib import Path

import cascade
import published
import render
import searches
import server
import speech
import zero_shot
from workspace import Workspace

BENCHMARKS = {
    "search_distilbert": searches.distilbert,
    "search_bert": searches.bert,
    "bert_preset": searches.bert_preset,
    "search_modernbert": searches.modernbert,
    "search_tagger": searches.tagger,
    "search_embedder": searches.embedder,
    "search_reranker": searches.reranker,
    "cascade": cascade.measure,
    "zero_shot": zero_shot.measure,
    "speech": speech.measure,
    "classifier": published.classifier,
    "tagger": published.tagger,
    "embedder": published.embedder,
    "merged_text": published.merged_text,
    "reader": published.reader,
    "images": published.images,
    "convolutions": published.convolutions,
    "multi_label": published.multi_label,
    "regression": published.regression,
    "audio": published.audio,
    "language_model": published.language_model,
    "server": server.measure,
    "serving": published.serving,
    "demo": published.demo,
    "rows": published.rows,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="+", choices=BENCHMARKS)
    parser.add_argument("--work", type=Path, default=Path("outputs/benchmarks"))
    options = parser.parse_args()
    for name in options.names:
        workspace = Workspace(options.work.resolve() / name)
        workspace.record(render.FIGURES / f"{name}.json", BENCHMARKS[name](workspace))
    render.main()


if __name__ == "__main__":
    main()
