"""Merging a text's tokens: what it computes, and the embedders and rerankers that jobs deliver."""

import copy
import json
import math

import numpy as np
import pytest
import tiny
import tiny_search
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from tiny_search import EXACT, save_embedder, save_reranker, texts_of, write_beir

import runner
from runner.core.errors import UnsupportedError
from runner.networks.merged_text import TextMerging, merge_text_tokens
from runner.networks.store import load_network, save_network

SEPARATOR, FEWEST_KEPT = 3, 16
CORPUS, ASKED, JUDGED = tiny_search.collection(60, 12)
WORDS = " ".join(texts_of(CORPUS)).split()
TEXTS = [" ".join(WORDS[count : 2 * count]) for count in (1, 9, 25, 50, 75)]


def encoder(family="bert", auto_class=transformers.AutoModel):
    torch.manual_seed(0)
    return auto_class.from_config(tiny.config(family, 2, initializer_range=0.2)).eval()


def random_ids(length):
    generator = torch.Generator().manual_seed(length)
    return torch.randint(5, len(tiny.VOCABULARY), (1, length), generator=generator)


def by_loops(network, ids, percent, alone):
    """Gives each token its group's mean, and computes the rest of the dense network on them all."""

    def group_means(norm, given, states):
        row, shared = states[0], range(alone, ids.shape[1])
        cosines = torch.cosine_similarity(row[:, None], row, dim=-1)
        count = max(math.ceil(len(shared) * (100 - percent) / 100), FEWEST_KEPT)
        kept = sorted(shared, key=lambda n: max(cosines[n, alone:n], default=-1))[:count]
        nearest = {n: max(kept, key=lambda other: cosines[n, other]) for n in shared}
        means = [row[[m for m in shared if nearest[m] == nearest[n]]].mean(0) for n in shared]
        return torch.stack([*row[:alone], *means])[None]

    dense = copy.deepcopy(network)
    dense.base_model.encoder.layer[0].attention.output.LayerNorm.register_forward_hook(group_means)
    return dense(ids, output_hidden_states=True)


@pytest.mark.parametrize(("length", "percent"), [(60, 50), (45, 30), (30, 90), (9, 50)])
@torch.no_grad()
def test_a_merged_token_counts_as_all_of_its_tokens(length, percent):
    network, ids = encoder(), random_ids(length)
    expected = by_loops(network, ids, percent, alone=1)
    merge_text_tokens(network, TextMerging(percent, None, FEWEST_KEPT))
    found = network(ids, output_hidden_states=True)
    torch.testing.assert_close(
        found.last_hidden_state, expected.last_hidden_state, atol=1e-4, rtol=0
    )
    torch.testing.assert_close(found.hidden_states, expected.hidden_states, atol=1e-4, rtol=0)


@torch.no_grad()
def test_a_pairs_query_stays_whole():
    network, ids = (
        encoder(auto_class=transformers.AutoModelForSequenceClassification),
        random_ids(60),
    )
    ids[0, [24, 59]] = SEPARATOR
    expected, dense = by_loops(network, ids, 50, alone=25).logits, network(ids).logits
    merge_text_tokens(network, TextMerging(50, SEPARATOR, FEWEST_KEPT))
    torch.testing.assert_close(network(ids).logits, expected, atol=1e-4, rtol=0)
    assert not torch.allclose(dense, expected, atol=1e-3)


@pytest.mark.parametrize("family", ["bert", "distilbert", "electra", "roberta", "xlm-roberta"])
@torch.no_grad()
def test_a_row_is_merged_alike_in_any_batch_and_after_saving(family, tmp_path):
    network, rows = encoder(family), [random_ids(length) for length in (50, 2, 33)]
    merge_text_tokens(network, TextMerging(50, None, FEWEST_KEPT))
    padded = torch.nn.utils.rnn.pad_sequence([row[0] for row in rows], batch_first=True)
    save_network(network, tmp_path)
    together = load_network(tmp_path)(padded, attention_mask=padded > 0).last_hidden_state
    for row, states in zip(rows, together, strict=True):
        alone = network(row).last_hidden_state[0]
        torch.testing.assert_close(states[: len(alone)], alone, atol=1e-4, rtol=0)
    assert len(together[0].unique(dim=0)) == 26
    assert json.loads((tmp_path / "structure.json").read_bytes())["format"] == 3


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    beir = write_beir(tmp_path_factory.mktemp("beir"), CORPUS, ASKED, JUDGED)
    return f"data.path={beir}", "runtime.precision=f32"


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    return f"model.id={save_embedder(tmp_path_factory.mktemp('st'), layers=2, length=100)}"


def test_sentence_transformers_pools_the_delivered_embedder(run_job, data, embedder):
    job = run_job(embedder, *data, "algorithm=token_merging", "export.min_length=24", may_fail=True)
    folder, network = job.folder / "model", runner.load(job.folder)
    model = SentenceTransformer(str(folder), backend="openvino", model_kwargs=dict(EXACT))
    together = model.encode(TEXTS, output_value="token_embeddings")
    for text, found in zip(TEXTS, together, strict=True):
        expected = network(**model.tokenizer(text, return_tensors="pt")).last_hidden_state[0]
        np.testing.assert_allclose(found, expected.detach(), atol=1e-4)
    assert len(found.unique(dim=0)) < 0.6 * len(found)
    ours = [answer["prediction"] for answer in runner.Predictor.load(folder).predict(TEXTS)]
    np.testing.assert_allclose(ours, model.encode(TEXTS), atol=1e-4)


def test_a_delivered_reranker_merges_as_torch_does(run_job, data, tmp_path):
    reranker = f"model.id={save_reranker(tmp_path)}"
    job = run_job(reranker, *data, "algorithm=token_merging", "data.candidates=5", may_fail=True)
    model = CrossEncoder(str(job.folder / "model"), backend="openvino", model_kwargs=dict(EXACT))
    pairs = [(query, text) for query in TEXTS[1:3] for text in TEXTS[:4]]
    network = runner.load(job.folder)
    expected = [network(**model.tokenizer(*pair, return_tensors="pt")).logits for pair in pairs]
    found = model.predict(pairs, activation_fn=torch.nn.Identity())
    np.testing.assert_allclose(found, torch.cat(expected).detach()[:, 0], atol=1e-4)
    structure = json.loads((job.folder / "torch/structure.json").read_bytes())
    assert structure["merged_text"] == {"percent": 50, "separator": SEPARATOR, "fewest_kept": 32}


def test_it_combines_with_pruning_distillation_and_int8(run_job, data, embedder):
    job = run_job(
        *(embedder, *data, "algorithm=[token_merging,refit_pruning,distillation,quantization]"),
        *("algorithm.refit_samples=16", "algorithm.spans_per_row=0", "train.epochs=1"),
        may_fail=True,
    )
    assert job.report.curve("hidden_loss")
    assert job.metrics["sparsity"] > 0.25
    assert job.metrics["num_int8_layers"] > 4


def test_another_backend_is_refused(run_job, data, embedder):
    with pytest.raises(UnsupportedError, match="Say backend=openvino"):
        run_job(embedder, *data, "algorithm=token_merging", "backend=onnx")
