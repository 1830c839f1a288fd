"""Every file, column and key is used, named or refused, whichever reader gets it."""

import numpy as np
import pytest
import tiny
from tiny_search import write_lines

from runner import UserError
from runner.data.lists import written_list
from runner.data.media import read_media
from runner.data.text import RowReader, read_text_data
from runner.tasks.image_classification.reader import IMAGES
from runner.tasks.multi_label_classification.reader import LabelSetReader
from runner.tasks.question_answering.reader import read_questions
from runner.tasks.text_generation.reader import read_corpus
from runner.tasks.text_regression.reader import ScoreReader

TEXTS = [text for text, _ in tiny.reviews(30, seed=0)]


@pytest.fixture
def data(configure, tmp_path):
    return lambda *overrides: configure(f"data.path={tmp_path}", *overrides).data


@pytest.fixture
def labels(data, recorder, tmp_path):
    def read(cells, *overrides, reader=RowReader, head=(), name="label"):
        rows = zip(TEXTS, cells * 30, strict=False)
        tiny.write_csv(tmp_path / "test.csv", rows, ("text", name))
        found = read_text_data(reader(data(*overrides), recorder, head), 0)
        return [row.label for row in found.evaluation[: len(cells)]]

    return read


def test_minus_one_among_numbers_is_a_class_or_a_question(labels):
    with pytest.raises(UserError, match=r"'data\.label_map=\{-1:-1,0:0,1:1\}' .*\{-1:null\}"):
        labels([-1, 0, 1])
    assert labels([-1, 0, 1], "data.label_map={-1:-1,0:0,1:1}") == ["-1", "0", "1"]
    assert labels([-1, 0, 1], head=["-1", "0", "1"]) == ["-1", "0", "1"]
    assert labels([-1, 0, 1], "data.label_map={-1:null}") == [None, "0", "1"]
    assert labels([-1]) == [None]


@pytest.mark.parametrize("cells", [["12.500", "999,5"], ["1,250", "0,5", "0.5"], ["1,250", "3"]])
def test_a_mark_that_may_part_thousands_is_asked_about(labels, cells):
    with pytest.raises(UserError, match=f"line 2 has '{cells[0]}'.* decimals or thousands"):
        labels(cells, reader=ScoreReader, name="score")


def test_other_numbers_settle_what_a_mark_means(labels):
    assert labels(["12,500", "999,5"], reader=ScoreReader, name="score") == [12.5, 999.5]
    assert labels(["12.500", "999.5"], reader=ScoreReader, name="score") == [12.5, 999.5]


@pytest.mark.parametrize(
    "items", [["one", "it's", 'a "b", c'], [1, 1, 0], [0.5, -2.0], ["word"] * 60, ["...", "a"]]
)
def test_a_list_is_read_as_python_and_numpy_write_it(items):
    for text in (str(items), str(np.array(items)), str(list(np.array(items)))):
        assert written_list(text, "a cell") == items


@pytest.mark.parametrize("text", ["[1] Smith, 2020 [2]", "[citation needed]", "[...]x", "a [1]"])
def test_a_text_with_brackets_is_no_list(text):
    assert written_list(text, "a cell") is None


def test_a_list_that_numpy_shortened_is_refused():
    with pytest.raises(UserError, match="shortened"):
        written_list(str(np.arange(2000)), "a cell")


def test_a_vector_of_flags_as_numpy_writes_it(labels):
    found = labels(["[1 1 0]", "[0 0 1]"], reader=LabelSetReader, head=["a", "b", "c"])
    assert found == [("a", "b"), ("c",)]


@pytest.mark.parametrize("cell", ["['Ada', 'Ada King']", "['Ada' 'Ada King']"])
def test_a_list_of_answers_in_a_cell(data, recorder, tmp_path, cell):
    rows = [("Who?", "It was Ada King.", cell), ("Which note?", "See [1].", "[1]")]
    tiny.write_csv(tmp_path / "test.csv", rows, ("question", "context", "answers"))
    found = read_questions(data(), recorder, 0)[1]
    assert [one.answers for one in found] == [("Ada", "Ada King"), ("[1]",)]


def test_answers_under_another_name_are_asked_about(data, recorder, tmp_path):
    rows = [{"question": "Who?", "context": "It was Ada.", "span": "Ada", "source": "wiki"}]
    write_lines(tmp_path / "test.jsonl", rows)
    with pytest.raises(UserError, match=r"'data\.label_column=span'"):
        read_questions(data(), recorder, 0)
    assert read_questions(data("data.label_column=span"), recorder, 0)[1][0].answers == ("Ada",)
    assert any("the column(s) source" in note for note in recorder.all("note", "text"))


def test_labels_in_a_column_without_a_name_are_asked_about(data, recorder, tmp_path):
    tiny.write_csv(tmp_path / "test.csv", [row[::-1] for row in tiny.reviews(30, 0)], ("", "text"))
    with pytest.raises(UserError, match=r"data\.label_column"):
        read_text_data(RowReader(data(), recorder), 0)
    found = read_text_data(RowReader(data("data.label_column=1"), recorder), 0)
    assert found.evaluation[0].label == "negative"


def test_other_files_are_named_and_one_that_may_be_needed_stops_the_job(data, recorder, tmp_path):
    def read(*overrides):
        return read_text_data(RowReader(data(*overrides), recorder), 0)

    tiny.write_csv(tmp_path / "train.csv", [[text] for text in TEXTS], ["text"])
    (tmp_path / "chart.png").touch()
    read()
    assert "Not used: the file(s) chart.png." in recorder.all("note", "text")
    (tmp_path / "labels.npy").touch()
    with pytest.raises(UserError, match=r"labels\.npy .* may hold them.*data\.label_column=none"):
        read()
    assert read("data.label_column=none").evaluation
    (tmp_path / "validation.xls").touch()
    with pytest.raises(UserError, match=r"validation\.xls .* is named as the validation split"):
        read("data.label_column=none")


def test_a_table_beside_unlabelled_images_may_hold_their_labels(data, recorder, tmp_path):
    for number in range(5):
        tiny.write_picture(tmp_path / str(number), 0, np.random.default_rng(number))
    tiny.write_csv(tmp_path / "metadata.csv", [("0.png", "cat")], ("file_name", "label"))
    with pytest.raises(UserError, match=r"metadata\.csv may hold them"):
        read_media(IMAGES, data(), 0, recorder)
    assert read_media(IMAGES, data("data.label_column=none"), 0, recorder).evaluation


@pytest.mark.parametrize("key", ["delimiter=tab", "header_line=0", "sheet=a", "quoting=false"])
def test_a_format_key_that_no_file_takes_is_refused(data, recorder, tmp_path, key):
    write_lines(tmp_path / "test.jsonl", [{"text": text} for text in TEXTS])
    with pytest.raises(UserError, match=f"Say data.{key.partition('=')[0]}=null"):
        read_text_data(RowReader(data(f"data.{key}"), recorder), 0)


@pytest.mark.parametrize("key", ["text_column=body", "label_column=label", "delimiter=tab"])
def test_a_key_that_prose_or_images_would_ignore_is_refused(data, recorder, tmp_path, key):
    (tmp_path / "test.txt").write_text("Some running text.")
    with pytest.raises(UserError, match="does not apply"):
        read_corpus(data(f"data.{key}"), 100, 0, recorder)
    with pytest.raises(UserError, match="does not apply"):
        read_media(IMAGES, data(f"data.{key}"), 0, recorder)


@pytest.mark.parametrize("below", [[], [("Mean", 1.8125)]])
def test_a_total_below_the_scores_is_refused(data, recorder, tmp_path, below):
    rows = [(text, number / 8) for number, text in enumerate(TEXTS)]
    tiny.write_csv(tmp_path / "test.csv", [*rows, ("Summe", 54.4), *below], ("text", "score"))
    with pytest.raises(UserError, match=r"line 32 has the score 54\.4, which is the total"):
        read_text_data(ScoreReader(data(), recorder), 0)
    tiny.write_csv(tmp_path / "test.csv", [*rows, ("A mansion", 90)], ("text", "score"))
    assert read_text_data(ScoreReader(data(), recorder), 0).evaluation[-1].label == 90


def test_pairs_with_one_empty_column_are_refused(data, recorder, tmp_path):
    rows = [("", text, number % 2) for number, text in enumerate(TEXTS)]
    tiny.write_csv(tmp_path / "test.csv", rows, ("sentence1", "sentence2", "label"))
    with pytest.raises(UserError, match=r"'sentence1' of .* is empty in every row"):
        read_text_data(RowReader(data(), recorder), 0)
