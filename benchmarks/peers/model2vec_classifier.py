"""The peer for the look-up student: Model2Vec's classifier, with its default settings.

Usage: model2vec_classifier.py CHECKPOINT DATA LABEL_COLUMN OUTPUT, where DATA has train.csv.
"""

import sys
from pathlib import Path

import pandas as pd
from model2vec.distill import distill
from model2vec.train import StaticModelForClassification


def main(checkpoint: str, data: str, column: str, output: str) -> None:
    rows = pd.read_csv(Path(data) / "train.csv")
    classifier = StaticModelForClassification.from_static_model(model=distill(checkpoint))
    classifier.fit(list(rows["text"]), list(rows[column]))
    classifier.to_pipeline().save_pretrained(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
