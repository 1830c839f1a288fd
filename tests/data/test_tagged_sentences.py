"""Tagged sentences, as people have them."""

import gzip
import json

import datasets
import numpy as np
import pytest
import tiny
from tiny_search import write_lines
from tiny_tokens import TAGS, in_scheme, sentences, write_conll

from runner import UserError
from runner.tasks.token_classification.reader.sentences import read_sentences
from runner.tasks.token_classification.reader.tags import parse_tags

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


@pytest.mark.parametrize("spell", [json.dumps, str, " ".join, lambda items: str(np.array(items))])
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


@pytest.mark.parametrize("tags", [("5", "0"), ("LOC", "O"), ("B-LOC", "O")])
def test_a_hashtag_is_a_word_whatever_its_tag(read, tmp_path, tags):
    rows = [[("#Rome", tags[0]), ("is", tags[1])], [("it", tags[1]), ("is", tags[1])]]
    file = write_conll(tmp_path / "test.conll", rows)
    file.write_text("# source\n#begin of a document\n" + file.read_text())
    assert read() == rows


@pytest.mark.parametrize(
    "numbers",
    [
        {"doc_id": lambda sentence, word: f"d{sentence}"},
        {"id": lambda sentence, word: word + 1},
        {"doc_id": lambda sentence, word: sentence // 2, "sent_id": lambda one, _: one % 2},
        {"doc_id": lambda sentence, word: sentence, "sent_id": lambda sentence, word: 0},
    ],
)
def test_any_column_of_ids_ends_a_sentence(read, tmp_path, numbers):
    rows = [
        (*(number(sentence, place) for number in numbers.values()), word, tag)
        for sentence, pairs in enumerate(ROWS)
        for place, (word, tag) in enumerate(pairs)
    ]
    tiny.write_csv(tmp_path / "test.csv", rows, (*numbers, "word", "tag"))
    assert read() == ROWS


@pytest.mark.parametrize("name", ["test.conll", "test.txt", "test.tsv"])
def test_the_format_keys_are_obeyed_in_conll(read, tmp_path, name):
    write_conll(tmp_path / name, ROWS, "{}\t{}")
    assert read("data.delimiter=tab") == read("data.header_line=0") == ROWS
    assert read("data.header_line=1") == [ROWS[0][1:], *ROWS[1:]]


def test_gzipped_conll(read, tmp_path):
    file = write_conll(tmp_path / "test.conll", ROWS)
    (tmp_path / "test.conll.gz").write_bytes(gzip.compress(file.read_bytes()))
    file.unlink()
    assert read() == ROWS


def test_tags_under_another_name_are_read_or_asked_about(read, tmp_path):
    def write(name):
        rows = [{"id": n, "tokens": WORDS[n], name: NAMES[n]} for n in range(len(ROWS))]
        write_lines(tmp_path / "test.jsonl", rows)

    write("ner_tag")
    assert read() == ROWS
    write("slots")
    with pytest.raises(UserError, match=r"whether 'slots' .* data\.label_column"):
        read()
    assert read("data.label_column=slots") == ROWS


def test_of_two_columns_of_entities_the_user_chooses(read, tmp_path):
    nested = [
        [(word, f"{tag}\t{'B-IN' if 'I-' in tag else 'O'}") for word, tag in one] for one in ROWS
    ]
    write_conll(tmp_path / "test.tsv", nested, "1\t{}\t{}")
    with pytest.raises(UserError, match=r"columns 3 and 4\..*data\.label_column=3"):
        read()
    assert read("data.label_column=3") == ROWS


def test_conllu_gives_parts_of_speech_and_skips_contractions(read, tmp_path):
    rows = [("1", "Vamos", "VERB"), ("2-3", "al", "_"), ("2", "a", "ADP"), ("3", "el", "DET")]
    lines = [f"{n}\t{word}\t_\t{tag}\t_\t_\t0\tdep\t_\tSpaceAfter=No" for n, word, tag in rows]
    (tmp_path / "test.conllu").write_text("\n".join(["# text = Vamos al", *lines]))
    assert read() == [[("Vamos", "VERB"), ("a", "ADP"), ("el", "DET")]]


def test_a_tags_prefix_may_come_last():
    assert parse_tags(["O", "PER-B", "PER-I"]) == {
        "O": ("O", ""),
        "PER-B": ("B", "PER"),
        "PER-I": ("I", "PER"),
    }


def test_a_broken_character_is_named_by_its_line(read, tmp_path):
    (tmp_path / "test.conll").write_bytes("東京 B-LOC\nへ O\n".encode() + b"\xf0\x9f O\n")
    with pytest.raises(UserError, match=r"test\.conll, line 3 is not UTF-8"):
        read()


TEXT = " 😀 Ada Byron's in 東京都"
SPANS = [(3, 12, "PER"), (18, 20, "LOC")]


def label_studio_values():
    """A browser counts the emoji twice."""
    return [{"start": a + 1, "end": b + 1, "text": TEXT[a:b], "labels": [k]} for a, b, k in SPANS]


@pytest.mark.parametrize(
    "row",
    [
        {"id": 1, "text": TEXT, "label": SPANS, "Comments": []},
        {
            "text": TEXT,
            "entities": [{"start_offset": a, "end_offset": b, "label": k} for a, b, k in SPANS],
            "relations": [],
        },
        {
            "text": TEXT,
            "tokens": [{"text": "Ada", "start": 3, "end": 6, "id": 0}],
            "spans": [{"start": a, "end": b, "label": k} for a, b, k in SPANS],
            "answer": "accept",
        },
        {
            "data": {"text": TEXT},
            "annotations": [
                {"was_cancelled": True, "result": []},
                {"result": [{"value": one} for one in [{"choices": []}, *label_studio_values()]]},
            ],
            "predictions": [{"result": []}],
        },
        {"text": TEXT, "ner": label_studio_values(), "annotator": 1},
    ],
    ids=["doccano", "doccano with relations", "Prodigy", "Label Studio", "its short form"],
)
def test_annotation_tools_exports_give_their_entities(configure, recorder, tmp_path, row):
    write_lines(tmp_path / "test.jsonl", [row])
    _, (sentence,), _ = read_sentences(configure(f"data.path={tmp_path}").data, recorder, 0)
    words = [TEXT[start:end] for start, end in sentence.spans]
    tagged = [pair for pair in zip(words, sentence.tags, strict=True) if pair[1] != "O"]
    assert tagged == [("Ada", "B-PER"), ("Byron", "I-PER"), ("東", "B-LOC"), ("京", "I-LOC")]


def test_a_rejected_annotation_is_no_label_and_overlapping_entities_are_refused(
    configure, recorder, tmp_path
):
    data = configure(f"data.path={tmp_path}").data
    spans = [{"start": 0, "end": 3, "label": "PER"}]
    rows = [{"text": "Nobody", "answer": "accept"}]
    rows += [{"text": "Ada", "spans": spans, "answer": one} for one in ("accept", "reject")]
    write_lines(tmp_path / "test.jsonl", rows)
    assert [one.tags for one in read_sentences(data, recorder, 0)[1]] == [["O"], ["B-PER"], None]
    write_lines(tmp_path / "test.jsonl", [{"text": "Ada B", "label": [[0, 5, "A"], [4, 5, "B"]]}])
    with pytest.raises(UserError, match="line 1 has entities that overlap"):
        read_sentences(data, recorder, 0)
