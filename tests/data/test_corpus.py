import json
import random

import pytest
import tiny_lm

from runner import UserError
from runner.tasks.text_generation.reader import passages, read_corpus

CHAT = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]


@pytest.fixture
def read(configure, recorder):
    def read_(path, length=200):
        return read_corpus(configure(f"data.path={path}").data, length, 0, recorder)

    return read_


def write_rows(folder, train):
    (folder / "train.jsonl").write_text("\n".join(map(json.dumps, train)))
    (folder / "validation.jsonl").write_text(json.dumps(dict.fromkeys(train[0], "other")))
    return folder


@pytest.mark.parametrize("seed", range(5))
def test_passages_join_to_the_text_and_none_is_huge(seed):
    pieces = ["word ", "\n", "\n\n", " \n", "x" * 500, "a line of some length\n", "w " * 300]
    text = "".join(random.Random(seed).choices(pieces, k=60))
    parts = list(passages(text, 100))
    assert "".join(parts) == text
    assert max(len(part.strip()) for part in parts) <= 301


def test_wrapped_lines_stay_one_passage_and_a_blank_line_ends_it():
    assert list(passages("one\ntwo\n\nthree\n", 100)) == ["one\ntwo\n\n", "three\n"]


def test_one_text_file_is_scored_on_its_end_and_calibrated_on_the_rest(read, tmp_path):
    text = "\n\n".join(tiny_lm.paragraphs(10, seed=0))
    (tmp_path / "book.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    corpus = read(tmp_path / "book.txt")
    assert len(corpus.train) >= 3 * len(corpus.evaluation) > 0
    assert "".join(row.content for row in corpus.train + corpus.evaluation) == text
    longer = read(tmp_path / "book.txt", length=5000)
    assert "".join(row.content for row in longer.train) == "".join(r.content for r in corpus.train)


def test_text_that_is_also_scored_is_not_calibrated_on(read, recorder, tmp_path):
    own, shared, scored = (text[:150] for text in tiny_lm.paragraphs(3, seed=0))
    (tmp_path / "train.txt").write_text(f"{own}\n\nA heading\n{shared.upper()}\n")
    (tmp_path / "validation.txt").write_text(f"{scored}\n{shared}\n")
    assert [row.content.strip() for row in read(tmp_path).train] == [own.strip()]
    assert "train.txt, line 3" in recorder.warnings


@pytest.mark.parametrize(
    "row",
    [
        {"id": 1, "messages": CHAT},
        {"messages": json.dumps(CHAT)},
        {"prompt": "Hello", "answer": "Hi"},
        {"Prompt": "Hello", "Completion": "Hi"},
        {"prompt": CHAT[:1], "completion": CHAT[1:]},
        {"conversations": [{"from": "human", "value": "Hello"}, {"from": "gpt", "value": "Hi"}]},
        {"messages": [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}, CHAT[1]]},
    ],
)
def test_the_usual_forms_of_a_chat_read_alike(read, tmp_path, row):
    assert [row.content for row in read(write_rows(tmp_path, [row])).train] == [CHAT]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"title": "a", "body": "b"}], "Set data.text_column"),
        ([{"messages": CHAT}, {"messages": [{"role": "user"}]}], "line 2 has a message"),
        ([{"messages": CHAT}, {"text": "lost"}], "line 2 has no 'messages'"),
        ([{"text": "cut \ud83d"}], "line 1 has half of an escaped character"),
        ([{"text": {"a": 1}}], "line 1 has an object"),
    ],
)
def test_rows_that_are_not_text_are_named(read, tmp_path, rows, message):
    with pytest.raises(UserError, match=message):
        read(write_rows(tmp_path, rows))


def test_wikitext2_loads_from_a_copy_in_the_hubs_layout(configure, recorder, tmp_path):
    import datasets

    name = "wikitext-2-raw-v1"
    (tmp_path / name).mkdir()
    splits = ("train", "validation", "test")
    for split in splits:
        rows = datasets.Dataset.from_dict({"text": ["", f" = {split} = \n", f" On {split} . \n"]})
        rows.to_parquet(tmp_path / name / f"{split}-00000-of-00001.parquet")
    files = [{"split": split, "path": f"{name}/{split}-*"} for split in splits]
    card = {"configs": [{"config_name": name, "data_files": files}]}
    (tmp_path / "README.md").write_text(f"---\n{json.dumps(card)}\n---\n")
    corpus = read_corpus(configure("data=wikitext2", f"data.id={tmp_path}").data, 200, 0, recorder)
    assert [row.content for row in corpus.train] == [" = train = \n", " On train . \n"]
    assert corpus.evaluation[1].content == " On validation . \n"
