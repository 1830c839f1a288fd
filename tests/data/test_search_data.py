"""The forms in which people have documents, queries and judgements."""

import gzip
import random
from itertools import islice

import pytest
import tiny
import tiny_search
import transformers
from tiny_search import write_beir, write_lines, write_qrels

from runner import UserError
from runner.core import limits
from runner.data.retrieval.collection import Document
from runner.data.retrieval.made_up import made_up_passages, made_up_queries
from runner.data.retrieval.passages import cut_into_passages
from runner.data.retrieval.read import Reader
from runner.tasks.reranking.bm25 import best_matches

CORPUS, ASKED, JUDGED = tiny_search.collection(30, 10)


@pytest.fixture
def read(configure, recorder):
    def read_(path, *overrides, pairs_are_queries=False):
        data = configure(f"data.path={path}", *overrides).data
        reader = Reader(data, recorder, 0, cut=lambda text: [text.strip()])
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
        ("test.qrels", "", "{} 0 {} {}"),
        ("qrels/test.trec", "", "{} Q0 {} {}"),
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


@pytest.mark.parametrize(
    "text",
    [
        "Good film. " * 30 + "\n\n" + "wordaa " * 500,
        "東京に行った。" * 200,
        "京" * 3000,
        "goods" * 400 + " a" * 99,
    ],
    ids=["paragraphs", "sentences", "no breaks", "a long word"],
)
def test_passages_fit_the_models_own_tokens_and_lose_nothing(text):
    vocabulary = {word: index for index, word in enumerate(tiny.VOCABULARY)}
    tokenizer = transformers.BertTokenizer(vocab=vocabulary, model_max_length=40)
    passages = list(cut_into_passages(text, tokenizer, reserved=5))
    lengths = [len(tokenizer.tokenize(passage)) for passage in passages]
    assert 35 / 2 < max(lengths) <= 35
    assert "".join("".join(passages).split()) == "".join(text.split())
    if "。" in text:
        assert {passage[-1] for passage in passages} == {"。"}


def test_html_is_read_as_its_text(read, tmp_path):
    for number in range(10):
        page = f"<style>p {{}}</style><script>x()</script><h1>Page {number}</h1><p>A &amp; <b>B</b>"
        (tmp_path / f"{number}.html").write_text(page)
    assert {" ".join(one.text.split()) for one in read(tmp_path).documents} == {
        f"Page {number} A & B" for number in range(10)
    }


def gzipped(file):
    file.with_name(f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes()))
    file.unlink()


@pytest.mark.parametrize("name", ["corpus.jsonl", "queries.jsonl", "qrels/test.tsv"])
def test_any_file_may_be_gzipped(read, beir, name):
    expected = read(beir)
    gzipped(beir / name)
    assert read(beir) == expected
    (beir / f"{name}.gz").write_bytes((beir / f"{name}.gz").read_bytes()[:-20])
    with pytest.raises(UserError, match=r"\.gz is damaged"):
        read(beir)


def test_a_file_that_unpacks_past_the_limit_is_refused(read, beir, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_ANYWAY", 1000)
    (beir / "corpus.jsonl").write_text("\n" * 10**6)
    gzipped(beir / "corpus.jsonl")
    with pytest.raises(UserError, match="200 times its size"):
        read(beir)


@pytest.mark.parametrize("header_line", ["null", "0"])
def test_ms_marcos_layout(read, tmp_path, recorder, header_line):
    def write(name, rows):
        (tmp_path / name).write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))

    write("collection.tsv", zip(CORPUS, tiny_search.texts_of(CORPUS), strict=True))
    for split, ids in (("train", list(ASKED)[:4]), ("dev", list(ASKED)[4:])):
        write(f"queries.{split}.tsv", [(q, ASKED[q]) for q in ids])
        write(f"qrels.{split}.tsv", [(q, 0, d, n) for q in ids for d, n in JUDGED[q].items()])
    write("top1000.dev", [("q4", "d4")])
    found = read(tmp_path, f"data.header_line={header_line}")
    assert (len(found.documents), len(found.training_queries)) == (30, 4)
    assert judgements_of(found) == {query: JUDGED[query] for query in list(ASKED)[4:]}
    assert "Not used: the file(s) top1000.dev." in recorder.all("note", "text")


def test_a_file_that_may_be_a_missing_part_stops_the_job_until_a_key_settles_it(read, beir):
    (beir / "qrels/test.tsv").rename(beir / "truth.tsv")
    with pytest.raises(UserError, match=r"'data\.qrels=truth\.tsv' .* data\.qrels=none"):
        read(beir)
    assert not read(beir, "data.qrels=none").is_judged
    (beir / "corpus.jsonl").rename(beir / "articles.jsonl")
    with pytest.raises(UserError, match=r"data\.corpus\. It has: articles\.jsonl"):
        read(beir)
    assert judgements_of(read(beir, "data.qrels=truth.tsv", "data.corpus=articles.jsonl")) == JUDGED


def test_a_corpus_beside_markdown_files_is_the_corpus(read, tmp_path, recorder):
    write_lines(tmp_path / "corpus.jsonl", [{"_id": key} | one for key, one in CORPUS.items()])
    for name in ("intro", "usage", "history"):
        (tmp_path / f"{name}.md").write_text(f"# {name}")
    assert len(read(tmp_path).documents) == 30
    assert "Not used: the file(s) history.md, intro.md, usage.md." in recorder.all("note", "text")
    (tmp_path / "corpus.jsonl").rename(tmp_path / "articles.jsonl")
    with pytest.raises(UserError, match=r"also the table articles\.jsonl"):
        read(tmp_path)
    assert len(read(tmp_path, "data.corpus=.").documents) == 3


def test_judgements_may_name_the_files_of_a_folder(read, beir):
    (beir / "corpus.jsonl").unlink()
    (beir / "documents").mkdir()
    for key, text in zip(CORPUS, tiny_search.texts_of(CORPUS), strict=True):
        (beir / f"documents/{key}.txt").write_text(text)
    assert judgements_of(read(beir)) == JUDGED


def test_the_id_column_is_the_one_that_the_judgements_use(read, beir):
    for ids, numbers in (("doc_id", "id"), ("id", "doc_id")):
        rows = [{numbers: n, ids: key} | one for n, (key, one) in enumerate(CORPUS.items())]
        write_lines(beir / "corpus.jsonl", rows)
        assert judgements_of(read(beir)) == JUDGED


@pytest.mark.parametrize("is_a_folder", [True, False])
def test_grades_under_any_name_are_read_or_asked_about(read, tmp_path, is_a_folder):
    def grades(name, *overrides):
        rows = [(q, d, gain) for q, gains in JUDGED.items() for d, gain in gains.items()]
        if is_a_folder:
            path = write_beir(tmp_path, CORPUS, ASKED, None)
            tiny.write_csv(path / "qrels/test.csv", rows, ("query-id", "corpus-id", name))
        else:
            path = tiny.write_csv(tmp_path / "a.csv", rows, ("query", "passage", name))
        return {gain for one in read(path, *overrides).queries for gain in one.gains.values()}

    assert grades("relevance_score") == grades("is_relevant") == {0, 1, 2}
    with pytest.raises(UserError, match=r"'data\.label_column=mark' .* data\.label_column=all"):
        grades("mark")
    assert grades("mark", "data.label_column=mark") == {0, 1, 2}
    assert grades("mark", "data.label_column=all") == {1}


@pytest.mark.parametrize(
    "cells",
    [
        {"answer": "yes", "negative_1": "no", "negative_2": "never"},
        {"positive": "['yes']", "negatives": "['no' 'never']"},
        {"docs": ["yes", "no", "never"], "labels": "[1 0 0]"},
        {"passages": {"passage_text": ["yes", "no", "never"], "is_selected": [1, 0, 0]}},
        {"positive_ctxs": [{"text": "yes"}], "hard_negative_ctxs": [{"text": "no"}, "never"]},
    ],
)
def test_every_passage_of_a_row_is_ranked(read, tmp_path, cells):
    rows = [{"query": f"question {number}"} | cells for number in range(10)]
    found = read(write_lines(tmp_path / "a.jsonl", rows))
    gains = {found.documents[n].text: gain for n, gain in found.queries[0].gains.items()}
    assert gains == {"yes": 1, "no": 0, "never": 0}


def test_a_query_in_the_corpus_is_known_by_its_id_and_its_text(read, tmp_path):
    copies = {"q0": {"title": "", "text": ASKED["q0"]}, "q1": {"title": "", "text": "other"}}
    found = read(write_beir(tmp_path, CORPUS | copies, ASKED, JUDGED))
    own = [one.own_document for one in found.queries if one.own_document is not None]
    assert [found.documents[number].id for number in own] == ["q0"]


@pytest.mark.parametrize(
    "key", ["text_pair_column=title", "label_map={a:b}", "sheet=Sheet1", "corpus=../other.jsonl"]
)
def test_a_key_that_would_be_ignored_is_refused(read, beir, key):
    with pytest.raises(UserError, match=f"data.{key.partition('=')[0]}"):
        read(beir, f"data.{key}")


@pytest.mark.parametrize("letters", ["東京都大阪府北海道", "กขคงจฉชซญ", "가나다라마바사아자"])
def test_bm25_finds_a_phrase_in_text_without_spaces(letters):
    generator = random.Random(0)
    documents = ["".join(generator.choices(letters, k=30)) for _ in range(40)]
    best = best_matches(documents, [text[5:19] for text in documents], 1)
    assert best == [[number] for number in range(40)]


def test_bm25_keeps_a_hindi_word_whole():
    assert best_matches(["सात दिल", "सीता दिल्ली"], ["सीता"], 1) == [[1]]


def test_queries_made_from_chinese_are_short_and_have_no_spaces():
    queries = list(islice(made_up_queries([Document("東京に行った" * 20)], random.Random(0)), 20))
    assert all(2 <= len(query) <= 24 and " " not in query for query in queries)


@pytest.mark.parametrize("text", ["one", "...", "第一句。第二句。", "A b. C d! E", "x" * 5000])
def test_any_document_gives_queries_and_passages(text):
    for make in (made_up_queries, made_up_passages):
        assert all(islice(make([Document(text), Document(text, text)], random.Random(0)), 40))


def test_bm25_prefers_shared_rare_words_and_takes_texts_without_words():
    documents = ["the red fox", "the red hen", "a blue fox jumps", ""]
    assert best_matches(documents, ["red fox", "blue", "?", "unseen"], 1)[:2] == [[0], [2]]
    assert best_matches(["?", "!"], ["fox"], 5) == [[0, 1]]
