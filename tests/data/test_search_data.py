"""The forms in which people have documents, queries and judgements."""

import random
from itertools import islice

import pytest
import tiny
import tiny_search
from tiny_search import write_beir, write_lines, write_qrels

from runner import UserError
from runner.data.search.bm25 import best_matches
from runner.data.search.collection import Document
from runner.data.search.made_up import made_up_passages, made_up_queries
from runner.data.search.read import Reader

CORPUS, ASKED, JUDGED = tiny_search.collection(30, 10)


@pytest.fixture
def read(configure, recorder):
    def read_(path, *overrides, pairs_are_queries=False):
        reader = Reader(configure(f"data.path={path}", *overrides).data, recorder, 0)
        return reader.read(lambda shape, why: None, pairs_are_queries=pairs_are_queries)

    return read_


@pytest.fixture
def beir(tmp_path):
    return write_beir(tmp_path / "data", CORPUS, ASKED, JUDGED)


def judgements_of(found):
    ids = {text: key for key, text in ASKED.items()}
    return {
        ids[query.text]: {found.documents[n].id: gain for n, gain in query.gains.items()}
        for query in found.queries
    }


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("qrels/test.tsv", "query-id\tcorpus-id\tscore", "{}\t{}\t{}"),
        ("qrels/dev.tsv", "", "{}\t{}\t{}"),
        ("qrels/Test.csv", "My judgements\n\nQuery ID;Doc ID;Relevance", "{};{};{},0"),
        ("qrels.txt", "", "{} 0 {} {}"),
        ("qrels.dev.tsv", "", "{}\t0\t{}\t{}"),
        ("qrels/test.csv", "docid,qid,rel", "{1},{0},{2}"),
    ],
)
def test_judgements_are_read_in_their_usual_forms(read, tmp_path, name, header, line):
    file = write_beir(tmp_path, CORPUS, ASKED, None) / name
    file.parent.mkdir(exist_ok=True)
    lines = [line.format(q, d, gain) for q, gains in JUDGED.items() for d, gain in gains.items()]
    file.write_text("\r\n".join([header, *lines]))
    found = read(tmp_path)
    assert judgements_of(found) == JUDGED
    assert {one.text for one in found.documents} == {*tiny_search.texts_of(CORPUS)}


def test_only_the_train_splits_own_queries_are_for_training(read, tmp_path):
    write_beir(tmp_path, CORPUS, ASKED, None)
    for split, numbers in {"train": (0, 1, 2, 5), "dev": (2, 3), "test": (4, 5)}.items():
        write_qrels(tmp_path / f"qrels/{split}.tsv", {f"q{n}": JUDGED[f"q{n}"] for n in numbers})
    found = read(tmp_path)
    assert [one.text for one in found.training_queries] == [ASKED["q0"], ASKED["q1"]]
    assert set(judgements_of(found)) == {"q2", "q3"}
    assert set(judgements_of(read(tmp_path, "data.eval_split=test"))) == {"q4", "q5"}


def test_a_large_corpus_is_sampled_around_its_judged_documents(read, tmp_path, recorder):
    corpus, asked, judged = tiny_search.collection(300, 10)
    found = read(write_beir(tmp_path, corpus, asked, judged), "data.max_corpus=50")
    assert len(found.documents) == 50
    assert {one.id for one in found.documents} > set().union(*judged.values())
    assert "300 documents, more than data.max_corpus" in recorder.warnings


@pytest.mark.parametrize(
    ("file", "added", "message"),
    [
        ("qrels/test.tsv", "q99\td1\t1", "the query 'q99', which queries.jsonl lacks"),
        ("qrels/test.tsv", "q1\td7\tmaybe", r"line 32 has 'maybe' where a relevance"),
        ("qrels/test.tsv", "q1\td1\t1", "judges 'd1' again, and differently"),
        ("corpus.jsonl", '{"_id": "d1", "text": "other"}', "line 31 repeats the id 'd1'"),
        ("corpus.jsonl", '{"text": "other"}', "line 31 has no id"),
        ("queries.jsonl", '{"_id": "q1", "text": "other"}', "line 11 repeats the id 'q1'"),
    ],
)
def test_a_contradiction_is_refused_with_its_place(read, beir, file, added, message):
    (beir / file).write_text((beir / file).read_text() + added)
    with pytest.raises(UserError, match=message):
        read(beir)


def test_judged_documents_that_are_absent(read, beir, recorder):
    write_qrels(beir / "qrels/test.tsv", {"q1": {"d1": 1, "gone": 1}})
    assert len(read(beir).queries[0].gains) == 2
    assert recorder.all("warning", "code") == ["judged_documents_missing"]
    write_qrels(beir / "qrels/test.tsv", {"q1": {"1": 1}})
    with pytest.raises(UserError, match="Use the same ids"):
        read(beir)


@pytest.mark.parametrize("form", ["labels", "words", "lists"])
def test_rows_of_queries_and_passages_are_split_by_query(read, tmp_path, form):
    queries = [f"question number {n}" for n in range(20)]
    if form == "lists":
        rows = [{"query": q, "positive": [f"yes {q}"], "negative": [f"no {q}"]} for q in queries]
        file = write_lines(tmp_path / "a.jsonl", rows)
    else:
        labels = {"labels": (1, 0), "words": ("TRUE", "false")}[form]
        rows = [
            (q, f"{w} {q}", n) for q in queries for w, n in zip(("yes", "no"), labels, strict=True)
        ]
        file = tiny.write_csv(tmp_path / "a.csv", rows, ("Query", "Passage", "Label"))
    found = read(file)
    assert (len(found.queries), len(found.training_queries)) == (4, 16)
    assert found.lists_candidates
    for query in found.queries:
        gains = {found.documents[n].text: gain for n, gain in query.gains.items()}
        assert gains == {f"yes {query.text}": 1, f"no {query.text}": 0}


def test_questions_with_only_their_answers_search_all_the_answers(read, tmp_path):
    rows = [(f"question {n}", f"answer {n}") for n in range(50)]
    found = read(tiny.write_csv(tmp_path / "a.csv", rows, ("question", "answer")))
    assert found.is_judged
    assert not found.lists_candidates


def test_plain_texts_in_a_file_or_a_folder_are_the_same_documents(read, tmp_path):
    texts = [
        f"{text}, and, {'more, ' * (n % 3)}so on"
        for n, text in enumerate(tiny_search.texts_of(CORPUS))
    ]
    (tmp_path / "texts.txt").write_text("\n".join(texts))
    for number, text in enumerate(texts):
        file = tmp_path / f"folder/{number % 2}/note {number}.{'md' if number % 3 else 'TXT'}"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, "utf-16" if number == 3 else "utf-8")
    rows = [{"_id": n, "title": "", "text": text, "url": "a"} for n, text in enumerate(texts)]
    for path in (
        tmp_path / "texts.txt",
        tmp_path / "folder",
        write_lines(tmp_path / "c.jsonl", rows),
    ):
        found = read(path)
        assert sorted(one.text for one in found.documents) == sorted(texts)
        assert (found.held_out, found.queries, found.is_judged) == (6, [], False)


def test_a_long_file_is_split_and_loses_no_word(read, tmp_path):
    words = [f"w{n}" for n in range(1500)]
    (tmp_path / "a.md").write_text(" ".join(words[:50]) + "\n\n" + " ".join(words[50:]))
    passages = [one.text.split() for one in read(tmp_path).documents]
    assert max(map(len, passages)) == 200
    assert sorted(word for one in passages for word in one) == sorted(words)


@pytest.mark.parametrize("text", ["one", "...", "第一句。第二句。", "A b. C d! E", "x" * 5000])
def test_any_document_gives_queries_and_passages(text):
    for make in (made_up_queries, made_up_passages):
        assert all(islice(make([Document(text), Document(text, text)], random.Random(0)), 40))


def test_bm25_prefers_shared_rare_words_and_takes_texts_without_words():
    documents = ["the red fox", "the red hen", "a blue fox jumps", ""]
    assert best_matches(documents, ["red fox", "blue", "?", "unseen"], 1)[:2] == [[0], [2]]
    assert best_matches(["?", "!"], ["fox"], 5) == [[0, 1]]
