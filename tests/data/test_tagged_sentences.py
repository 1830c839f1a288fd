"""Tagged sentences, as people have them."""

import json

import datasets
import pytest
import tiny
from tiny_search import write_lines
from tiny_tokens import TAGS, in_scheme, sentences, write_conll

from runner import UserError
from runner.data.tagging.sentences import read_sentences

ROWS = sentences(12, 0)
WORDS, NAMES = ([[pair[side] for pair in one] for one in ROWS] for side in (0, 1))


@pytest.fixture
def read(configure, recorder, tmp_path):
    def read_(*overrides):
        data = configure(f"data.path={tmp_path}", *overrides).data
        _, evaluation, names = read_sentences(data, recorder, 0)
        return [
            list(
                zip(
                    one.text.split(), [names[int(t)] if names else t for t in one.tags], strict=True
                )
            )
            for one in evaluation
        ]

    return read_


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("test.conll", "{} {}"),
        ("test.txt", "{}\t{}\r"),
        ("Test.TSV", "{}\t{}\t"),
        ("eng.testb", "{} NN I-NP {}"),
        ("test.iob2", "1\t{}\t{}\t-\t-"),
        ("test.txt", "  {}    {}  "),
        ("test.csv", "{},{}"),
        ("test.csv", "{};{}"),
    ],
)
def test_conll_columns_are_read_in_any_layout(read, tmp_path, name, line):
    file = write_conll(tmp_path / name, ROWS, line)
    assert read() == ROWS
    file.write_text("\ufeff-DOCSTART- -X- -X- O\n\n\n# id = 1\n" + file.read_text() + "\n\n")
    assert read() == ROWS


def test_a_header_is_no_word_and_a_hash_or_a_quote_is_one(read, tmp_path):
    rows = [[("#", "O"), ('"', "O"), (",", "O"), ("NA", "B-GOOD")], *ROWS]
    write_conll(tmp_path / "test.tsv", [[("token", "tag"), *rows[0]], *rows[1:]], "{}\t{}")
    assert read() == rows


def test_a_row_for_each_word_is_grouped_by_its_sentence_column(read, tmp_path):
    rows = [
        ("" if place else f"Sentence: {number}", word, "NN", tag)
        for number, sentence in enumerate(ROWS)
        for place, (word, tag) in enumerate(sentence)
    ]
    tiny.write_csv(tmp_path / "test.csv", rows, ("Sentence #", "Word", "POS", "Tag"))
    assert read() == ROWS


@pytest.mark.parametrize("spell", [json.dumps, str, " ".join])
def test_lists_may_be_written_into_cells(read, tmp_path, spell):
    rows = [(spell(words), spell(tags)) for words, tags in zip(WORDS, NAMES, strict=True)]
    tiny.write_csv(tmp_path / "test.csv", rows, ("Tokens", "NER_tags"))
    assert read() == ROWS


def test_json_lines_with_names_and_parquet_with_class_labels(read, tmp_path):
    rows = [
        {"tokens": w, "pos_tags": [1] * len(w), "ner_tags": t}
        for w, t in zip(WORDS, NAMES, strict=True)
    ]
    file = write_lines(tmp_path / "test.jsonl", rows)
    assert read() == ROWS
    file.unlink()
    table = datasets.Dataset.from_list(rows)
    table = table.cast_column("ner_tags", datasets.List(datasets.ClassLabel(names=TAGS[::-1])))
    table.to_parquet(tmp_path / "test.parquet")
    assert read() == ROWS


def test_bioes_tags_are_kept(read, tmp_path):
    rows = [
        list(zip(w, in_scheme(t, "BIOES"), strict=True)) for w, t in zip(WORDS, NAMES, strict=True)
    ]
    write_conll(tmp_path / "test.bioes", rows)
    assert read() == rows


def test_a_ragged_row_is_refused_with_its_file_and_line(read, tmp_path):
    file = write_conll(tmp_path / "test.conll", ROWS)
    lines = file.read_text().splitlines()
    file.write_text("\n".join([*lines[:2], "alone", *lines[2:]]))
    with pytest.raises(UserError, match=r"test\.conll, line 3 has 1 field"):
        read()
    file.unlink()
    rows = [{"tokens": ["a", "b"], "tags": ["O", "O"]}, {"tokens": ["a", "b"], "tags": ["O"]}]
    write_lines(tmp_path / "test.jsonl", rows)
    with pytest.raises(UserError, match=r"test\.jsonl, line 2 has 2 words and 1 tags"):
        read()
