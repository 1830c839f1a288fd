import json

import datasets
import pytest
import tiny

from runner import UserError
from runner.data.text import read_text_data
from runner.tasks.multi_label_classification.reader import LabelSetReader
from runner.tasks.text_regression.reader import ScoreReader

SETS = [("fear", "joy"), ("joy",), ("fear",), (), ("fear", "joy", "love"), ("love",)]
TEXTS = [f"text number {n}" for n in range(len(SETS))]
NAMES = ("fear", "joy", "love")


@pytest.fixture
def read(configure, recorder, tmp_path):
    usual = configure().data

    def read(reader, name, content, head=(), **settings):
        if content is not None:
            (tmp_path / name).write_text(content)
        data = usual.model_copy(update={"path": tmp_path / name} | settings)
        found = read_text_data(reader(data, recorder, head), 0)
        return [row.label for row in sorted(found.train + found.evaluation, key=lambda r: r.place)]

    return read


def table(header, cells, delimiter="\t"):
    rows = (f"{text}{delimiter}{cell}" for text, cell in zip(TEXTS, cells, strict=False))
    return "\n".join([f"text{delimiter}{header}", *rows])


def flags(spellings, delimiter=","):
    rows = [delimiter.join(spellings[name in row] for name in NAMES) for row in SETS]
    return table(delimiter.join(NAMES).title(), rows, delimiter)


FORMS = {
    **{
        f"joined_{number}.tsv": table("labels", map(mark.join, SETS))
        for number, mark in enumerate([",", ", ", ";", "|", " ", " + "])
    },
    "cased.tsv": table("Labels", (",".join(row[::-1]).upper() for row in SETS)),
    "python.tsv": table("labels", (str(list(row)) for row in SETS)),
    "json_cells.tsv": table("labels", map(json.dumps, SETS)),
    "lists.jsonl": "\n".join(
        json.dumps({"text": text, "labels": row}) for text, row in zip(TEXTS, SETS, strict=True)
    ),
    "flags.csv": flags(["0", "1"]),
    "floats.csv": flags(["0.0", "1.0"], ";"),
    "booleans.csv": flags(["FALSE", "TRUE"]),
    "sparse.csv": flags(["", "1"]),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_same_sets_of_labels(read, name):
    assert read(LabelSetReader, name, FORMS[name]) == SETS


def test_an_empty_cell_means_no_label_and_minus_one_means_unlabelled(read, recorder):
    assert read(LabelSetReader, "a.tsv", table("labels", ["a,b", "", "-1"])) == [
        ("a", "b"),
        (),
        None,
    ]
    assert {"empty_label_cells", "unlabelled_rows"} <= set(recorder.all("warning", "code"))
    assert read(LabelSetReader, "b.tsv", table("labels", ["", "", ""])) == [None] * 3


def test_a_heads_label_with_a_comma_in_its_name_stays_whole(read):
    content = table("labels", ["Food, drink", "['Food, drink', 'sport']", "sport"])
    found = read(LabelSetReader, "a.tsv", content, head=["food, drink", "sport"])
    assert found == [("food, drink",), ("food, drink", "sport"), ("sport",)]


def test_a_flag_that_is_neither_0_nor_1_is_refused(read):
    rows = [f"text {n},{n % 2},{n // 2 % 2}" for n in range(300)] + ["last,2,0"]
    with pytest.raises(UserError, match="line 302 has '2' under 'a'"):
        read(LabelSetReader, "a.csv", "\n".join(["text,a,b", *rows]))


def test_a_hub_sets_lists_of_classes_map_by_their_names(open_model, tmp_path):
    rows = {"text": [f"good {'a ' * n}" for n in range(30)], "labels": [[0], [1, 2], [2]] * 10}
    classes = datasets.List(datasets.ClassLabel(names=["joy", "love", "fear"]))
    datasets.Dataset.from_dict(rows).cast_column("labels", classes).to_parquet(
        tmp_path / "a.parquet"
    )
    model = tiny.classifier(labels=NAMES, problem_type="multi_label_classification")
    opened = open_model(
        f"model.id={tiny.save(model, tmp_path / 'model')}", f"data.path={tmp_path / 'a.parquet'}"
    )
    assert not opened.needs_new_head
    assert {(row.length % 3, row.label) for row in opened.train_examples} == {
        (0, (1,)),
        (1, (0, 2)),
        (2, (0,)),
    }


@pytest.mark.parametrize(
    ("cells", "scores"),
    [
        (["1.5", "-1", "0", "2e1", " 3 "], [1.5, -1, 0, 20, 3]),
        (["1,5", "-1", "2,125", "1,000"], [1.5, -1, 2.125, 1]),
        (["1.5", "", "NaN", "NA", "2"], [1.5, None, None, None, 2]),
    ],
)
def test_scores_are_read_as_numbers(read, cells, scores):
    assert read(ScoreReader, "a.tsv", table("Score", cells)) == scores


@pytest.mark.parametrize(
    ("cell", "message"),
    [("1,234", "decimals or thousands"), ("high", "where a score"), ("inf", "where a score")],
)
def test_a_score_that_is_no_plain_number_is_refused(read, cell, message):
    with pytest.raises(UserError, match=f"line 3 .*{message}"):
        read(ScoreReader, "a.tsv", table("score", ["1", cell, "700"]))


def test_one_file_of_scores_holds_out_the_share_that_was_asked_for(configure, recorder, tmp_path):
    rows = [(f"text {n}", n // 2 / 7) for n in range(200)]
    data = configure(
        f"data.path={tiny.write_csv(tmp_path / 'a.csv', rows, ('text', 'score'))}"
    ).data
    assert len(read_text_data(ScoreReader(data, recorder), 0).evaluation) == 40


def test_vectors_of_flags_are_told_from_lists_of_indices(read):
    vectors = table("labels", ["[0, 1]", "[1, 0]", "[1, 1]", "[0, 0]"])
    assert read(LabelSetReader, "a.tsv", vectors) == [("1",), ("0",), ("0", "1"), ()]
    assert read(LabelSetReader, "a.tsv", vectors, head=["Joy", "Fear"])[:2] == [("fear",), ("joy",)]
    indices = table("labels", ["[0, 1]", "[1]", "[0]"])
    assert read(LabelSetReader, "b.tsv", indices) == [("0", "1"), ("1",), ("0",)]


def test_a_rare_label_is_not_lost_and_a_head_picks_its_own_columns(read):
    rows = [f"text {n},{'1' * (n % 2)},{'1' * (n % 3 == 0)}," for n in range(300)] + ["last,,1,1"]
    content = "\n".join(["text,a,verified,rare", *rows])
    assert read(LabelSetReader, "a.csv", content)[-1] == ("rare", "verified")
    assert read(LabelSetReader, "a.csv", content, head=["a", "rare"])[-1] == ("rare",)
