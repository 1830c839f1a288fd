"""SQuAD's forms."""

import json

import datasets
import pytest
import tiny
from tiny_search import write_lines
from tiny_tokens import articles, flat, write_squad

from runner import UserError
from runner.tasks.question_answering.reader import read_questions

NESTED = articles(6, 0, unanswerable=0.3)
FLAT = flat(NESTED)
EXPECTED = [(row["question"], row["context"], tuple(row["answers"]["text"])) for row in FLAT]


@pytest.fixture
def read(configure, recorder, tmp_path):
    return lambda path=tmp_path: read_questions(configure(f"data.path={path}").data, recorder, 0)


def write_table(folder, spell):
    rows = [(row["title"], row["question"], row["context"], spell(row["answers"])) for row in FLAT]
    tiny.write_csv(folder / "dev.csv", rows, ("title", "Question", "Context", "Answers"))


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: write_squad(folder / "dev-v2.0.json", NESTED),
        lambda folder: write_lines(folder / "dev.jsonl", FLAT),
        lambda folder: (folder / "dev.json").write_text(json.dumps({"data": FLAT}, indent=1)),
        lambda folder: datasets.Dataset.from_list(FLAT).to_parquet(folder / "dev.parquet"),
        lambda folder: write_table(folder, json.dumps),
        lambda folder: write_table(folder, str),
        lambda folder: datasets.Dataset.from_list(FLAT).to_csv(folder / "dev.csv"),
    ],
    ids=["nested", "lines", "flat", "parquet", "json in csv", "python in csv", "numpy in csv"],
)
def test_every_form_gives_the_same_questions(read, recorder, tmp_path, write):
    write(tmp_path)
    _, found = read()
    assert [(one.question, one.text, one.answers) for one in found] == EXPECTED
    assert all(one.text[slice(*one.span)] == one.answers[0] for one in found if one.answers)
    assert len({one.article for one in found}) == len(NESTED)
    assert not recorder.warnings


def test_a_wrong_offset_is_reported_and_mended(read, recorder, tmp_path):
    rows = flat(articles(2, 0))
    rows[2]["answers"]["answer_start"][0] += 2
    rows[3]["answers"]["text"] = ["not there"]
    write_lines(tmp_path / "dev.jsonl", rows)
    _, found = read()
    assert recorder.all("warning", "code") == ["answer_offset_wrong"]
    assert "2 question(s)" in recorder.warnings
    assert "dev.jsonl, line 3" in recorder.warnings
    assert found[2].text[slice(*found[2].span)] == found[2].answers[0]
    assert (found[3].span, found[3].answers) == (None, ("not there",))


def test_one_file_is_split_by_passage(read, tmp_path):
    rows = [row | {"question": question} for row in FLAT for question in tiny.BAD]
    train, evaluation = read(write_lines(tmp_path / "all.jsonl", rows))
    assert len(train) + len(evaluation) == len(rows)
    assert {one.text for one in train}.isdisjoint(one.text for one in evaluation)


def test_a_broken_article_is_named(read, tmp_path):
    write_squad(tmp_path / "dev.json", [NESTED[0], {"paragraphs": [{"context": "a"}]}])
    with pytest.raises(UserError, match=r"dev\.json, article 2 is not in SQuAD's form"):
        read()


def test_copies_of_a_passage_that_differ_in_spacing_stay_on_one_side(read, tmp_path):
    rows = [
        (f"What is {word} {copy}?", " " * copy + f"It is {word}.", word)
        for word in "abcdefghij"
        for copy in range(4)
    ]
    tiny.write_csv(tmp_path / "all.csv", rows, ("question", "context", "answer"))
    train, evaluation = read(tmp_path / "all.csv")
    assert len(evaluation) == 8
    assert not {row.answers for row in train} & {row.answers for row in evaluation}
