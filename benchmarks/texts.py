"""The texts of the data sets, on which peers calibrate and models are timed."""

import csv
import json
from pathlib import Path

from workspace import DATA


def as_lines(folder: Path, texts: list[str]) -> Path:
    """Writes the texts on which a peer calibrates."""
    (file := folder / "training_texts.txt").write_text("\n".join(texts), "utf-8")
    return file


def sst2(split: str) -> list[str]:
    with (DATA / f"sst2/{split}.tsv").open(encoding="utf-8") as file:
        return [
            row["sentence"] for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        ]


def wikineural(split: str) -> list[str]:
    sentences = (DATA / f"wikineural/{split}.conll").read_text("utf-8").strip().split("\n\n")
    return [" ".join(line.split("\t")[0] for line in lines.splitlines()) for lines in sentences]


def cranfield(name: str) -> list[str]:
    rows = map(json.loads, (DATA / f"cranfield/{name}.jsonl").read_text("utf-8").splitlines())
    return [f"{row.get('title', '')} {row['text']}".strip() for row in rows]


def squad() -> list[tuple[str, str]]:
    articles = json.loads((DATA / "squad/validation.json").read_bytes())["data"]
    passages = [passage for article in articles for passage in article["paragraphs"]]
    return [(passage["qas"][0]["question"], passage["context"]) for passage in passages]


def columns(name: str, *names: str) -> list[tuple[str, ...]]:
    """Returns these columns of a set's validation rows."""
    with (DATA / name / "validation.csv").open(encoding="utf-8", newline="") as file:
        return [tuple(row[column] for column in names) for row in csv.DictReader(file)]
