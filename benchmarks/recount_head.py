"""Recounts a multi-label or regression job's quality with scikit-learn or SciPy, without `runner`.

Usage: recount_head.py JOB_FOLDER VALIDATION_FILE
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas
from optimum.intel import OVModelForSequenceClassification
from scipy.stats import spearmanr
from sklearn.metrics import f1_score
from transformers import AutoTokenizer


def main(job: Path, file: Path) -> None:
    model = OVModelForSequenceClassification.from_pretrained(job / "model")
    tokenizer = AutoTokenizer.from_pretrained(job / "model")
    layout = {"sep": "\t", "quoting": 3} if file.suffix == ".tsv" else {}
    rows = pandas.read_csv(file, keep_default_na=False, **layout).to_numpy()
    inputs = (tokenizer(*row[:-1], truncation=True, return_tensors="np") for row in rows)
    logits = np.concatenate([model(**one).logits.copy() for one in inputs])
    if model.config.problem_type == "regression":
        value = spearmanr(logits[:, 0], rows[:, -1].astype(float)).statistic
    else:
        names = model.config.id2label.values()
        flags = [[name in cell.split(",") for name in names] for cell in rows[:, -1]]
        value = f1_score(flags, logits > 0, average="micro")
    reported = json.loads((job / "result.json").read_bytes())["metrics"]["quality"]
    print(f"The recount is {value:.6f}, and the job reported {reported:.6f}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
