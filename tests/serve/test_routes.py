"""Each route gives the predictor's answers, in the form that its own clients read."""

import base64
import functools
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kinds
import numpy as np
import openai
import pytest
import tiny
import torch
from huggingface_hub import InferenceClient
from optimum.intel import OVModelForSequenceClassification
from sentence_transformers import CrossEncoder
from servers import on_a_thread, open_served
from transformers import AutoTokenizer

from runner import Predictor, UserError
from runner.runtime import static_shapes

TEXTS = [text for text, _ in tiny.reviews(20, seed=5)] + ["Good, GREAT é " * 90, ""]


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.fixture(scope="session")
def opened(delivered):
    """Returns a kind's served model, and its predictor as `runner.predict` opens it."""

    @functools.cache
    def open_(kind):
        folder = delivered(kind)[0]
        return open_served(folder, precision="f32"), Predictor.load(folder, precision="f32")

    return open_


def column(answers, name="prediction"):
    return [answer[name] for answer in answers]


def test_openais_client_gets_the_predictors_vectors_and_the_tokenizers_counts(opened, delivered):
    model, predictor = opened("embedder")
    expected = np.array(column(predictor.predict(TEXTS)))
    tokenizer = AutoTokenizer.from_pretrained(delivered("embedder")[0])
    tokens = sum(map(len, tokenizer(TEXTS, truncation=True)["input_ids"]))
    with on_a_thread(model, key="secret") as client:
        library = openai.OpenAI(base_url=f"{client.base_url}/v1", api_key="secret")
        for options in ({}, {"encoding_format": "float"}):  # unasked, it takes base64
            answer = library.embeddings.create(input=TEXTS, model="any", **options)
            np.testing.assert_allclose([row.embedding for row in answer.data], expected, atol=1e-5)
            assert [row.index for row in answer.data] == list(range(len(TEXTS)))
            assert answer.usage.prompt_tokens == answer.usage.total_tokens == tokens
        (short,) = library.embeddings.create(input=TEXTS[0], model="any", dimensions=4).data
        assert np.linalg.norm(expected[0]) == pytest.approx(1)
        assert short.embedding == pytest.approx(
            expected[0, :4] / np.linalg.norm(expected[0, :4]), abs=1e-5
        )
        with pytest.raises(openai.UnprocessableEntityError, match="send texts") as refusal:
            library.embeddings.create(input=[[1, 2]], model="any")
        assert refusal.value.type == "invalid_request_error"
        with pytest.raises(openai.AuthenticationError):
            library.with_options(api_key="secreT").embeddings.create(input="a", model="any")


def test_hugging_faces_client_embeds(opened):
    model, predictor = opened("embedder")
    expected = column(predictor.predict([(TEXTS[0], "query")]))
    with on_a_thread(model) as client:
        for route in ("", "/embed"):
            library = InferenceClient(f"{client.base_url}{route}", token="unused")
            found = library.feature_extraction(TEXTS[0], prompt_name="query")
            np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_vector_is_normalised_only_on_request(delivered):
    model = open_served(delivered("embedder")[0])
    model.predictor.modules._layers.pop()  # as in a model with no Normalize module
    with on_a_thread(model) as client:
        own, unit = (
            np.array(client.post("/embed", json={"inputs": "good", **options}).json()[0])
            for options in ({}, {"normalize": True})
        )
    assert np.linalg.norm(own) > 1.1
    assert unit == pytest.approx(own / np.linalg.norm(own), abs=1e-6)


def test_hugging_faces_client_classifies(opened):
    model, predictor = opened("classifier")
    (expected,) = predictor.predict(TEXTS[:1])
    with on_a_thread(model) as client:
        library = InferenceClient(str(client.base_url), token="unused")
        best, other = library.text_classification(TEXTS[0])
        assert library.text_classification(TEXTS[0], top_k=1) == [best]
    assert best.label == expected["prediction"] != other.label
    assert (best.score, 1 - other.score) == pytest.approx([expected["score"]] * 2, abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "function"),
    [("classifier", lambda x: x.softmax(-1)), ("topics", torch.sigmoid), ("ratings", lambda x: x)],
)
def test_every_label_gets_the_score_that_optimum_gives_it(opened, delivered, kind, function):
    folder = delivered(kind)[0]
    exact = {"INFERENCE_PRECISION_HINT": "f32"}
    network = OVModelForSequenceClassification.from_pretrained(folder, ov_config=exact)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    logits = network(**tokenizer(TEXTS, padding=True, truncation=True, return_tensors="pt")).logits
    with on_a_thread(opened(kind)[0]) as client:
        for is_raw, scores in ((False, function(logits)), (True, logits)):
            body = {"inputs": [[text] for text in TEXTS], "raw_scores": is_raw}
            rows = client.post("/predict", json=body).json()
            for row, expected in zip(rows, scores.tolist(), strict=True):
                by_label = dict(zip(network.config.id2label.values(), expected, strict=True))
                found = {cell["label"]: cell["score"] for cell in row}
                assert found == pytest.approx(by_label, abs=2e-2 if kind == "classifier" else 1e-4)
                assert column(row, "score") == sorted(column(row, "score"), reverse=True)


def test_two_texts_are_a_pair_only_for_a_model_that_takes_pairs(opened):
    with on_a_thread(opened("classifier")[0]) as client:
        first, second = client.post("/predict", json={"inputs": TEXTS[:2]}).json()
        for inputs in (TEXTS[1], TEXTS[1:2]):
            alone = client.post("/predict", json={"inputs": inputs}).json()
            assert column(alone, "score") == pytest.approx(column(second, "score"), abs=1e-3)
        assert first != second
        assert client.post("/predict", json={"inputs": [TEXTS[:2]]}).status_code == 422
    model, predictor = opened("reranker")
    with on_a_thread(model) as client:
        (cell,) = client.post("/predict", json={"inputs": TEXTS[:2], "raw_scores": True}).json()
    assert [cell["score"]] == pytest.approx(column(predictor.predict([TEXTS[:2]])), abs=1e-5)


def test_a_batch_may_mix_texts_and_pairs_for_a_model_that_no_job_made(delivered, tmp_path):
    folder = shutil.copytree(delivered("topics")[0], tmp_path / "theirs")
    (folder / "runner.json").unlink()
    rows = [TEXTS[:1], TEXTS[1:3], TEXTS[3:4]]
    with on_a_thread(open_served(folder, precision="f32")) as client:
        together = client.post("/predict", json={"inputs": rows}).json()
        for row, answer in zip(rows, together, strict=True):
            alone = client.post("/predict", json={"inputs": row}).json()
            assert column(answer, "score") == pytest.approx(column(alone, "score"), abs=1e-5)


def test_texts_are_ranked_as_cross_encoder_ranks_them(opened, delivered):
    model, predictor = opened("reranker")
    settings = {"ov_config": {"INFERENCE_PRECISION_HINT": "f32"}}
    library = CrossEncoder(str(delivered("reranker")[0]), backend="openvino", model_kwargs=settings)
    pairs = [("bad?", text) for text in TEXTS[:-1]]
    chances = library.predict(pairs, activation_fn=torch.nn.Sigmoid())
    body = {"query": "bad?", "texts": TEXTS[:-1]}
    with on_a_thread(model) as client:
        ranks = client.post("/rerank", json=body).json()
        raw = client.post("/rerank", json=body | {"raw_scores": True, "return_text": True}).json()
    order = column(ranks, "index")
    assert sorted(order) == list(range(len(pairs)))
    assert column(ranks, "score") == sorted(column(ranks, "score"), reverse=True)
    assert column(ranks, "score") == pytest.approx(chances[order], abs=1e-4)
    logits = np.array(column(predictor.predict(pairs)))
    assert column(raw, "score") == pytest.approx(logits[order], abs=1e-4)
    assert column(raw, "text") == [TEXTS[index] for index in order]
    assert "text" not in ranks[0]


@pytest.mark.parametrize("kind", ["tagger", "reader"])
def test_other_tasks_give_the_predictors_answers(opened, kind):
    model, predictor = opened(kind)
    rows = [*TEXTS[:-1], ["good", "bad"]]
    if kind == "reader":
        rows = [{"question": "bad?", "context": text} for text in TEXTS[:-1]]
    with on_a_thread(model) as client:
        answers = client.post("/predict", json={"inputs": rows}).json()
        alone = client.post("/predict", json={"inputs": rows[0]}).json()
    assert column([alone, *answers]) == column(predictor.predict([rows[0], *rows]))


@pytest.mark.parametrize("kind", ["vit", "wav2vec2"])
def test_a_file_is_sent_as_its_bytes_and_never_by_its_path(opened, delivered, tmp_path, kind):
    model, predictor = opened(kind)
    paths = kinds.requests_for(kind, delivered(kind)[2], tmp_path)[0][:3]
    expected = predictor.predict(paths)
    contents = [Path(path).read_bytes() for path in paths]
    with on_a_thread(model) as client:
        body = {"inputs": [base64.b64encode(content).decode() for content in contents]}
        best = [row[0] for row in client.post("/predict", json=body).json()]
        library = InferenceClient(str(client.base_url), token="unused")
        classify = library.image_classification if kind == "vit" else library.audio_classification
        assert classify(contents[0])[0].score == classify(contents[0], top_k=1)[0].score
        assert classify(contents[0])[0].score == pytest.approx(best[0]["score"])
        for inputs in (paths[0], {"path": paths[0]}, [[paths[0]]], "é", None):
            assert client.post("/predict", json={"inputs": inputs}).status_code == 422
        assert client.post("/predict", content=contents[0][:20]).status_code == 422
    assert column(best, "label") == column(expected)
    assert column(best, "score") == pytest.approx(column(expected, "score"), abs=1e-5)


def test_concurrent_clients_each_get_their_own_answer(opened):
    model, predictor = opened("embedder")
    texts = [text for text, _ in tiny.reviews(150, seed=7)]
    asked = [texts[start : start + 1 + start % 3] for start in range(len(texts))] + [texts]
    with on_a_thread(model) as client, ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda rows: client.post("/embed", json={"inputs": rows}), asked))
    for rows, answer in zip(asked, answers, strict=True):
        np.testing.assert_allclose(answer.json(), column(predictor.predict(rows)), atol=1e-5)


def test_static_shapes_are_used_only_where_they_give_the_dynamic_outputs(
    opened, delivered, monkeypatch
):
    assert opened("embedder")[0]._engine._copies
    monkeypatch.setattr(static_shapes, "ROUNDING", -1)
    assert not open_served(delivered("embedder")[0])._engine._copies


def test_info_describes_the_model_and_the_limits(opened):
    with on_a_thread(opened("classifier")[0], rows=7) as client:
        info = client.get("/info").json()
    labels = info["model_type"]["classifier"]
    assert set(labels["id2label"].values()) == set(kinds.SPELLED.values()) == {*labels["label2id"]}
    assert (info["max_client_batch_size"], info["model_dtype"]) == (7, "float32")
    with on_a_thread(opened("embedder")[0]) as client:
        info = client.get("/info").json()
    assert info["model_type"] == {"embedding": {"pooling": "mean"}}
    assert info["max_input_length"] == opened("embedder")[1].max_length


def test_a_language_model_is_sent_to_genai(delivered):
    with pytest.raises(UserError, match="OpenVINO GenAI"):
        open_served(delivered("llama")[0])
