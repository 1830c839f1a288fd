"""Labels that are inside the text, or that are not exclusive classes."""

import itertools
import json

import datasets
import pytest
import tiny

from runner import UserError
from runner.data.text import RowReader, read_text_data

ROWS = tiny.reviews(40, seed=0)


@pytest.fixture
def read(configure, recorder, tmp_path):
    def read_(lines, *overrides, name="rows.txt"):
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines))
        data = configure(f"data.path={tmp_path / name}", *overrides).data
        found = read_text_data(RowReader(data, recorder, ("grim", "sunny")), 0)
        return sorted((row.texts, row.label) for row in found.train + found.evaluation)

    return read_


@pytest.mark.parametrize(
    "form",
    [
        "__label__{1} {0}",
        "__label__{1}\xa0{0}",
        "__label__{1}\t{0}",
        "__label__{1} , {0}",
        '__label__{1},"{0}"',
        "{0} __label__{1}",
    ],
)
def test_fasttext_lines_give_their_labels(read, form):
    rows = [(f"{text}, and so on", label) for text, label in ROWS]
    assert read(form.format(*row) for row in rows) == sorted(((text,), one) for text, one in rows)


@pytest.mark.parametrize(
    ("form", "labels"),
    [
        ("{1} {0}", ("0", "1")),
        ("{1} {0}", ("-1", "+1")),
        ("{1} {0}", ("Positive", "Negative")),
        ("{1} {0}", ("grim", "sunny")),
        ("{1} {0}", ("grim", "grim")),
        ("{1} {0}", ("card_lost", "top_up")),
        ("{1}: {0}", ("sport", "politics")),
        ("[{1}] {0}", ("sport", "politics")),
        ("{1}:other {0}", ("NUM", "LOC")),
        ("{0} .@{1}", ("rise", "fall")),
        ("{0}. {1}", ("0", "1")),
    ],
)
def test_a_label_inside_the_text_stops_the_job(read, form, labels):
    lines = [form.format(text, labels[n % 2]) for n, (text, _) in enumerate(ROWS)]
    with pytest.raises(UserError, match=r"looks like a label.*rows\.txt, line 1"):
        read(lines)
    assert len(read(lines, "data.label_column=none")) == len(ROWS)


def test_a_fasttext_mark_in_a_text_column_stops_the_job(read):
    lines = [json.dumps({"text": f"__label__{label} {text}"}) for text, label in ROWS]
    with pytest.raises(UserError, match="looks like a label"):
        read(lines, name="rows.jsonl")
    with pytest.raises(UserError, match="line 41"):
        read([*(f"__label__{label} {text}" for text, label in ROWS), "*__label__negative bad"])


@pytest.mark.parametrize(
    "lines",
    [
        [f"{('What', 'How')[n % 2]} {text}?" for n, (text, _) in enumerate(ROWS)],
        [f"{n}. {text}" for n, (text, _) in enumerate(ROWS)],
        [f"{text} is {label}" for text, label in ROWS],
    ],
    ids=["questions", "numbered", "sentences"],
)
def test_plain_texts_stay_unlabelled(read, lines):
    assert read(lines) == sorted(((line,), None) for line in lines)


def with_labels(folder, labels):
    rows = zip((text for text, _ in tiny.reviews(200, 0)), itertools.cycle(labels))
    return f"data.path={tiny.write_csv(folder / 'rows.csv', rows)}"


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (["joy", "fear", "joy,fear"], "multi_label_classification"),
        (["joy", "fear", "joy; fear"], "multi_label_classification"),
        (["['joy']", "['fear']", "['joy', 'fear']"], "multi_label_classification"),
        (["0", "3", "7", "0,3"], "multi_label_classification"),
        (["a", "b", "c", "a b", "b c"], "multi_label_classification"),
        (["a|b", "b|c", "a|b|c"], "multi_label_classification"),
        ([str(n / 8) for n in range(40)], "regression"),
        ([f"{n / 8}".replace(".", ",") for n in range(40)], "regression"),
    ],
)
def test_labels_of_another_task_name_that_task(open_model, tmp_path, labels, task):
    with pytest.raises(UserError, match=rf"rows\.csv, line \d+ .*{task}"):
        open_model(with_labels(tmp_path, labels))


@pytest.mark.parametrize(
    "labels",
    [
        ["positive", "very positive", "negative", "very negative"],
        ["arts, crafts", "home, garden", "sports"],
        ["positive, strong", "positive, weak", "negative, strong", "negative, weak"],
        ["sci/tech", "world", "sports"],
        [str(n / 2) for n in range(11)],
    ],
)
def test_classes_with_such_marks_in_their_names_stay_classes(open_model, tmp_path, labels):
    assert len(open_model(with_labels(tmp_path, labels)).task.labels) == len(labels)


def test_label_lists_and_indicator_columns_are_known_as_multi_label(read):
    with pytest.raises(UserError, match="multi_label_classification"):
        read((json.dumps({"text": text, "labels": [0, 1]}) for text, _ in ROWS), name="a.jsonl")
    with pytest.raises(UserError, match="multi_label_classification"):
        read(f"__label__a __label__b {text}" for text, _ in ROWS)
    lines = [f"{text},{n % 2},{n // 2 % 2}" for n, (text, _) in enumerate(ROWS)]
    with pytest.raises(UserError, match="multi_label_classification"):
        read(["text,toxic,insult", *lines], name="b.csv")


def test_glues_own_pair_columns_are_read(read):
    lines = [f"{n % 2}\t{n}\t{n + 99}\t{text}\tother {n}" for n, (text, _) in enumerate(ROWS)]
    found = read(["Quality\t#1 ID\t#2 ID\t#1 String\t#2 String", *lines], name="pairs.tsv")
    assert found == sorted(((text, f"other {n}"), str(n % 2)) for n, (text, _) in enumerate(ROWS))
    with pytest.raises(UserError, match=r"data\.text_pair_column"):
        read(["label\ta\tb\tleft\tright", *lines], name="pairs.tsv")


def write_parquet(file, names, seed):
    texts, labels = zip(*tiny.reviews(40, seed), strict=True)
    columns = {"text": texts, "label": [int(label == "negative") for label in labels]}
    table = datasets.Dataset.from_dict(columns)
    table.cast_column("label", datasets.ClassLabel(names=names)).to_parquet(file)


def test_named_classes_never_map_by_index(open_model, recorder, tmp_path):
    write_parquet(file := tmp_path / "rows.parquet", ["pos", "neg"], 0)
    opened = open_model(f"data.path={file}")
    assert (opened.needs_new_head, opened.task.labels) == (True, ["pos", "neg"])
    assert "trained head is thrown away" in recorder.warnings

    opened = open_model(f"data.path={file}", "data.label_map={pos:POSITIVE,neg:NEGATIVE}")
    good = {tiny.VOCABULARY.index(word) for word in tiny.GOOD}
    for row in opened.eval_examples:
        is_good = not good.isdisjoint(row.features["input_ids"])
        assert opened.task.labels[row.label] == ("POSITIVE" if is_good else "NEGATIVE")


def test_splits_that_number_their_classes_differently_are_refused(open_model, tmp_path):
    write_parquet(tmp_path / "train.parquet", ["positive", "negative"], 0)
    write_parquet(tmp_path / "test.parquet", ["negative", "positive"], 1)
    with pytest.raises(UserError, match="numbers its classes"):
        open_model(f"data.path={tmp_path}")
