"""Our baseline is the model that the checkpoint's own library gives, or the job stops."""

import json

import numpy as np
import peft
import pytest
import tiny
import tiny_lm
import tiny_scripts
import tiny_search
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from runner import UserError
from runner.checkpoints import adapters
from runner.core import hardware
from runner.tasks.supervised.text import TextModel

CORPUS, ASKED, JUDGED = tiny_search.collection(30, 20)
TEXTS = [*tiny_search.texts_of(CORPUS)[:3], "good " * 50]
QUICK = ("algorithm=none", "runtime.precision=f32")
DECODER = {"num_key_value_heads": 2, "head_dim": 8, "vocab_size": 64}


@pytest.fixture(scope="module")
def beir(tmp_path_factory):
    return (
        f"data.path={tiny_search.write_beir(tmp_path_factory.mktemp('a'), CORPUS, ASKED, JUDGED)}"
    )


def delivered(library, job):
    return library(
        str(job.folder / "model"), backend="openvino", model_kwargs={**tiny_search.EXACT}
    )


def save_with_template(auto_class, folder, **changes):
    torch.manual_seed(0)
    auto_class.from_config(tiny.config("qwen3", **DECODER, **changes)).save_pretrained(folder)
    tiny_scripts.of_words(chat_template=tiny_scripts.CHAT_TEMPLATE).save_pretrained(folder)
    return str(folder)


def test_an_embedders_texts_go_through_its_chat_template(served, beir, tmp_path):
    encoder = save_with_template(transformers.AutoModel, tmp_path / "encoder")
    parts = [modules.Transformer(encoder, max_seq_length=20), modules.Pooling(32, "lasttoken")]
    source = SentenceTransformer(modules=parts, prompts={"query": "great"})
    source.save(str(tmp_path / "source"), create_model_card=False)
    job, logged = served(f"model.id={tmp_path / 'source'}", beir, *QUICK)
    for role in ("query", "document"):
        expected = getattr(source, f"encode_{role}")(TEXTS)
        ours = [row["embedding"] for row in logged.predict([[text, role] for text in TEXTS])]
        theirs = getattr(delivered(SentenceTransformer, job), f"encode_{role}")(TEXTS)
        np.testing.assert_allclose([ours, theirs], [expected] * 2, atol=1e-4)


def test_a_rerankers_pairs_go_through_its_chat_template(open_model, beir, tmp_path, recorder):
    auto_class = transformers.AutoModelForSequenceClassification
    base = save_with_template(auto_class, tmp_path / "base", num_labels=1)
    CrossEncoder(base, max_length=24).save(str(tmp_path / "source"), create_model_card=False)
    opened = open_model(f"model.id={tmp_path / 'source'}", beir, "model.task=reranking")
    assert (
        opened.predictor.tokenizer.decode(opened.eval_examples[0].features["input_ids"]).count(
            "[CLS]"
        )
        == 2
    )
    opened.check_source()
    assert "cannot run" not in str(recorder.events)


@pytest.mark.parametrize(
    ("settings", "overrides"),
    [
        ({"prompts": {"query": "good ", "passage": "bad "}}, ()),
        ({"prompts": {"topic": "good "}, "default_prompt_name": "topic"}, ()),
        ({"prompts": {"query": "a "}, "default_prompt_name": "query"}, ["model.query_prompt=bad"]),
    ],
)
def test_the_delivered_folder_keeps_the_prompts_that_the_user_did_not_change(
    run_job, beir, tmp_path, settings, overrides
):
    folder = tiny_search.save_embedder(tmp_path, **settings)
    job = run_job(f"model.id={folder}", beir, *QUICK, *overrides, last_stage="export")
    source, ours = SentenceTransformer(str(folder)), delivered(SentenceTransformer, job)
    for method in ("encode", "encode_document", *["encode_query"] * (not overrides)):
        found, expected = (getattr(model, method)(TEXTS) for model in (ours, source))
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_setting_that_only_sentence_transformers_applies_stops_the_job(run_job, beir, tmp_path):
    file = tiny_search.save_embedder(tmp_path) / "sentence_bert_config.json"
    settings = json.loads(file.read_text()) | {"config_kwargs": {"hidden_act": "tanh"}}
    file.write_text(json.dumps(settings))
    with pytest.raises(UserError, match="other outputs here than in sentence-transformers"):
        run_job(f"model.id={file.parent}", beir, "dry_run=true")


def test_a_classifier_that_we_misload_stops_the_job(open_model, reviews_folder, monkeypatch):
    opened = open_model(f"data.path={reviews_folder}")
    opened.check_source()
    monkeypatch.setattr(TextModel, "config_changes", lambda _: {"hidden_act": "tanh"})
    with pytest.raises(UserError, match="other outputs here than in transformers"):
        opened.check_source()


@pytest.mark.parametrize("target", ["lm_head", "embed_tokens"])
def test_an_adapter_on_a_tied_layer_gives_pefts_logits(open_model, lm_job, tmp_path, target):
    config = tiny_lm.network("llama", steps=0).config
    config.tie_word_embeddings = True
    network = transformers.AutoModelForCausalLM.from_config(config)
    tiny_lm.save(network, tmp_path)
    lora = peft.LoraConfig(target_modules=[target], init_lora_weights=False, lora_alpha=32)
    adapted = peft.get_peft_model(network, lora).eval()
    adapted.save_pretrained(tmp_path, save_embedding_layers=False)
    merged, ids = (
        open_model(*lm_job("llama"), f"model.id={tmp_path}").load_network(),
        torch.arange(9),
    )
    with torch.no_grad():
        torch.testing.assert_close(
            merged(ids[None]).logits, adapted(ids[None]).logits, atol=1e-4, rtol=0
        )
    assert not merged.config.tie_word_embeddings


def test_a_merge_that_changes_the_outputs_stops_the_job(open_model, tmp_path, monkeypatch):
    network = tiny.classifier()
    tiny.save(network, tmp_path)
    lora = peft.LoraConfig(target_modules=["query"], init_lora_weights=False)
    peft.get_peft_model(network, lora).save_pretrained(tmp_path)
    monkeypatch.setattr(
        adapters, "_untie_the_head", lambda own, _: own.classifier.bias.data.add_(1)
    )
    with pytest.raises(UserError, match="once merged, gives other outputs here than in peft"):
        open_model(f"model.id={tmp_path}").load_network()


def test_a_reranker_that_kept_layers_in_f32_loads_on_openvino(run_job, beir, tmp_path):
    base = str(tiny_search.save_reranker(tmp_path / "base"))
    source = CrossEncoder(base, keep_in_fp32_modules=["0.model.classifier"])
    source.save(str(tmp_path / "source"), create_model_card=False)
    job, pairs = run_job(f"model.id={tmp_path / 'source'}", beir, *QUICK), [("good", "bad a")]
    assert delivered(CrossEncoder, job).predict(pairs) == pytest.approx(
        source.predict(pairs), abs=1e-4
    )


def test_a_classifier_with_search_data_is_told_what_a_reranker_is(run_job, classifier_folder, beir):
    with pytest.raises(UserError, match=r"with one output, and .* has 2"):
        run_job(f"model.id={classifier_folder}", beir, "dry_run=true")


def test_clip_is_not_taken_for_a_classifier_in_silence(run_job, pictures_folder, tmp_path):
    shape = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    shape["num_attention_heads"] = 2
    vision = shape | {"image_size": tiny.SIDE, "patch_size": 8}
    config = transformers.CLIPConfig(text_config=shape | {"vocab_size": 50}, vision_config=vision)
    transformers.CLIPModel(config).save_pretrained(tmp_path)
    transformers.CLIPImageProcessor(size=tiny.SIDE, crop_size=tiny.SIDE).save_pretrained(tmp_path)
    job = (f"model.id={tmp_path}", f"data.path={pictures_folder}", "dry_run=true")
    with pytest.raises(
        UserError, match=r"text tower is not used.*model\.allow_unused_weights=true"
    ):
        run_job(*job)
    assert "text tower" in run_job(*job, "model.allow_unused_weights=true").report.warnings


def test_barts_classifier_exports(run_job, tmp_path):
    shape = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "vocab_size": 270}
    shape |= {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "max_position_embeddings": 200}
    config = transformers.BartConfig(**shape, id2label=dict(enumerate(tiny.CLASSES)))
    for part in (transformers.BartForSequenceClassification(config), tiny_scripts.of_bytes()):
        part.save_pretrained(tmp_path / "model")
    rows = [(text, text[:9], label) for text, label in tiny.reviews(8, 0)]
    data = tiny.write_csv(tmp_path / "a.csv", rows, ("premise", "hypothesis", "label"))
    job = run_job(f"model.id={tmp_path / 'model'}", f"data.path={data}", *QUICK)
    assert job.metrics["export_max_rel_diff"] < 1e-4


def test_a_torch_without_onednn_does_not_train_in_bf16(monkeypatch):
    monkeypatch.setattr(
        hardware, "cpu_identity", lambda: {"name": "Apple M2", "features": ["bf16"]}
    )
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    assert not hardware.trains_faster_in_bf16("cpu")
