from collections import Counter

import datasets
import pytest
import tiny

from runner import UserError
from runner.data.sampling import sample
from runner.data.spans import draw_spans
from runner.data.text import RowReader, identity, read_text_data


@pytest.fixture
def read(configure, recorder):
    return lambda *overrides, seed=0: read_text_data(
        RowReader(configure(*overrides).data, recorder), seed
    )


def test_the_bundled_sample_is_balanced_and_has_no_repeats(read, recorder):
    data = read()
    assert Counter(row.label for row in data.train) == {"negative": 764, "positive": 764}
    assert Counter(row.label for row in data.evaluation) == {"negative": 100, "positive": 100}
    assert len({row.texts for row in data.train + data.evaluation}) == 1728
    assert recorder.warnings == ""


def test_one_file_is_split_by_seed_and_label_with_copies_on_one_side(read, tmp_path):
    rows = [(f"text {n}", "rare" if n < 10 else "common") for n in range(100)]
    path = tiny.write_csv(tmp_path / "all.csv", rows + [(text.upper(), y) for text, y in rows])
    data = read(f"data.path={path}")
    assert Counter(row.label for row in data.evaluation) == {"rare": 4, "common": 36}
    assert len(data.train) == 160
    assert data == read(f"data.path={path}") != read(f"data.path={path}", seed=1)


def test_evaluation_rows_are_never_training_rows(read, tmp_path, recorder):
    tiny.write_splits(tmp_path, [("Seen  Twice", "a"), ("once", "b")], [("seen twice", "a")])
    assert [row.texts for row in read(f"data.path={tmp_path}").train] == [("once",)]
    assert "1 training rows are also evaluation rows" in recorder.warnings
    with pytest.raises(UserError, match="would score on the training rows"):
        read(f"data.path={tmp_path}", "data.eval_split=train")


def test_spans_are_new_parts_of_training_rows():
    rows = [("one two three four five",)]
    spans = draw_spans(rows, 50, excluded={identity(("two three four",))}, seed=0)
    assert sorted(spans) == [("one two three",), ("three four five",)]


def test_validation_is_preferred_to_test_unless_told(read, tmp_path):
    for split in ("train", "dev", "test"):
        tiny.write_csv(tmp_path / f"{split}.csv", [(split, "a")])
    assert read(f"data.path={tmp_path}").evaluation[0].texts == ("dev",)
    assert read(f"data.path={tmp_path}", "data.eval_split=test").evaluation[0].texts == ("test",)


@pytest.mark.parametrize(
    "names",
    [
        ("Train.CSV", "val.csv"),
        ("reviews_train.csv", "reviews_valid.csv"),
        ("sst.training.txt", "sst.dev.txt"),
        ("train/reviews.csv", "test/reviews.csv"),
    ],
)
def test_a_folders_splits_are_found_among_its_litter(read, tmp_path, names):
    for name, text in zip(names, ("seen", "scored"), strict=True):
        tiny.write_csv(tmp_path / "mes données" / name, [(text, "a")])
    for litter in (".DS_Store", "._train.csv", "~$train.xlsx", "README.txt", "__MACOSX/train.csv"):
        tiny.write_csv(tmp_path / "mes données" / litter, [("litter", "b")])
    data = read(f"data.path='{tmp_path / 'mes données'}'")
    assert [row.texts for row in data.train + data.evaluation] == [("seen",), ("scored",)]


def test_rows_without_text_or_label_are_reported(read, tmp_path, recorder):
    tiny.write_splits(tmp_path, validation=[("", "a"), ("hidden", "-1"), ("known", "a")])
    assert [row.label for row in read(f"data.path={tmp_path}").evaluation] == [None, "a"]
    assert "1 rows have no text" in recorder.warnings
    assert "validation.csv, line 3" in recorder.warnings


@pytest.mark.parametrize(
    ("header", "overrides", "texts"),
    [
        (("ID", "Body", "Label"), [], ("b",)),
        (("sentence1", "sentence2", "label"), [], ("a", "b")),
        (("x", "y", "z"), ["data.text_column=Y", "data.label_column=z"], ("b",)),
    ],
)
def test_columns(read, tmp_path, header, overrides, texts):
    tiny.write_splits(tmp_path, [("d", "e", "f")], [("a", "b", "c")], header)
    (row,) = read(f"data.path={tmp_path}", *overrides).evaluation
    assert (row.texts, row.label) == (texts, "c")


@pytest.mark.parametrize(
    ("header", "setting"),
    [(("title", "body", "label"), "text_column"), (("text", "stars", "date"), "label_column")],
)
def test_columns_in_doubt_are_not_guessed(read, tmp_path, header, setting):
    path = tiny.write_csv(tmp_path / "a.csv", [("a", "b", "c")], header)
    with pytest.raises(UserError, match=f"Set data.{setting}"):
        read(f"data.path={path}")


def test_a_hub_set_is_read_with_its_class_names(read, tmp_path, monkeypatch):
    """A local copy in the layout of stanfordnlp/sst2, through the datasets library."""
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    for split, labels in {"train": [0, 1], "validation": [1, 0], "test": [-1, -1]}.items():
        rows = {"idx": [0, 1], "sentence": [f"{split} a ", f"{split} b "], "label": labels}
        table = datasets.Dataset.from_dict(rows)
        table = table.cast_column("label", datasets.ClassLabel(names=["negative", "positive"]))
        table.to_parquet(tmp_path / f"sst2/data/{split}-00000-of-00001.parquet")
    data = read("data=sst2", f"data.id={tmp_path / 'sst2'}")
    assert data.class_names == ["negative", "positive"]
    found = [(row.texts, row.label) for row in data.evaluation]
    assert found == [(("validation a",), "1"), (("validation b",), "0")]
    cloned = read(f"data.path={tmp_path / 'sst2'}")
    assert [(row.texts, row.label) for row in cloned.evaluation] == found
    assert cloned.class_names == data.class_names


def test_a_limit_takes_a_seeded_sample_and_not_the_first_rows():
    assert sample(range(1000), 10, 0) == sample(range(1000), 10, 0) != list(range(10))
