"""Each family with each head that the manual claims, through a whole job and its own library."""

import numpy as np
import pytest
import tiny
import tiny_scripts
import tiny_search
import tiny_tokens
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

pytestmark = pytest.mark.slow

ENCODERS = ("bert", "distilbert", "roberta", "xlm-roberta", "mpnet", "electra", "deberta-v2")
ENCODERS += ("modernbert",)
DECODERS = {
    "llama": {},
    "mistral": {"sliding_window": 8},
    "qwen2": {},
    "qwen3": {},
    "gemma3_text": {"use_bidirectional_attention": True, "sliding_window": 8},
}
SPECIAL_TOKENS = {"bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}
HEADS = {
    "classifier": ("ForSequenceClassification", {"id2label": dict(enumerate(tiny.CLASSES))}),
    "reranker": ("ForSequenceClassification", {"num_labels": 1}),
    "tagger": ("ForTokenClassification", {"id2label": dict(enumerate(tiny_tokens.TAGS))}),
    "reader": ("ForQuestionAnswering", {}),
    "embedder": ("", {}),
}
TEXTS = ["good a", "bad wordaa wordab " * 9]


def save(family, head, folder):
    ending, changes = HEADS[head]
    if family in DECODERS:
        changes = changes | DECODERS[family] | {"num_key_value_heads": 2, "head_dim": 8}
    torch.manual_seed(0)
    config = tiny.config(
        family, 2, vocab_size=64, initializer_range=0.1, **SPECIAL_TOKENS, **changes
    )
    tiny_tokens.save_network(
        getattr(transformers, f"AutoModel{ending}").from_config(config), folder
    )
    if family in DECODERS:
        tiny_scripts.of_words().save_pretrained(folder)
    if head == "embedder":
        pooling = modules.Pooling(tiny.WIDTH, "lasttoken" if family in DECODERS else "mean")
        model = SentenceTransformer(modules=[modules.Transformer(str(folder)), pooling])
        model.save(str(folder := folder / "sentence"), create_model_card=False)
    return folder


def write_data(head, folder):
    if head in ("embedder", "reranker"):
        return tiny_search.write_beir(folder, *tiny_search.collection(30, 10))
    if head == "tagger":
        return tiny_tokens.write_conll(folder / "a.conll", tiny_tokens.sentences(60, 0))
    if head == "reader":
        return tiny_tokens.write_squad(folder / "a.json", tiny_tokens.articles(10, 0))
    return tiny.write_csv(folder / "a.csv", tiny.reviews(60, 0))


@pytest.mark.parametrize(
    ("family", "head"),
    [
        *((one, head) for one in ENCODERS for head in HEADS),
        *((one, "embedder") for one in DECODERS),
    ],
)
def test_a_family_is_exported_truly_and_compressed(run_job, tmp_path, family, head):
    source = save(family, head, tmp_path / "model")
    own = (f"model.id={source}", f"data.path={write_data(head, tmp_path / 'data')}")
    own += ("runtime.precision=f32", "calibration.samples=8")
    job = run_job(*own, "algorithm=none")
    assert job.metrics["export_max_rel_diff"] < 1e-4
    assert "cannot run this checkpoint" not in str(job.report.events)
    options = {"backend": "openvino", "model_kwargs": dict(tiny_search.EXACT)}
    if head == "embedder":
        found = SentenceTransformer(str(job.folder / "model"), **options).encode(TEXTS)
        np.testing.assert_allclose(found, SentenceTransformer(str(source)).encode(TEXTS), atol=1e-4)
    if head == "reranker":
        found = CrossEncoder(str(job.folder / "model"), **options).predict([TEXTS])
        np.testing.assert_allclose(found, CrossEncoder(str(source)).predict([TEXTS]), atol=1e-4)

    recipe = "quantization" if family in DECODERS else "[refit_pruning,quantization]"
    metrics = run_job(*own, f"algorithm={recipe}", may_fail=True).metrics
    assert metrics["num_int8_layers"] > 0
    assert family in DECODERS or metrics["parameters"] < metrics["baseline_parameters"]
