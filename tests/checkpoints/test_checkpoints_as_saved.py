"""transformers checkpoints as training tools write them: the model that is scored is the user's."""

import copy
import json
import re

import numpy as np
import peft
import pytest
import sentencepiece
import tiny
import tiny_lm
import torch
import transformers
from optimum.intel import OVModelForImageClassification, OVModelForSequenceClassification
from PIL import Image
from safetensors.torch import load_file, save_file

from runner import UserError
from runner.checkpoints import finding as checkpoint

UNTOUCHED = ("algorithm=none", "benchmark.enabled=false", "runtime.precision=f32")
ALLOWED = "model.allow_unused_weights=true"


def saved(network, folder, **changes):
    """A change to None takes the key out of config.json."""
    file = tiny.save(network, folder) / "config.json"
    config = json.loads(file.read_text()) | changes
    file.write_text(json.dumps({key: one for key, one in config.items() if one is not None}))
    return f"model.id={folder}"


def assert_same_logits(network, expected, family="bert"):
    inputs = tiny.inputs(family)
    torch.testing.assert_close(network(**inputs).logits, expected.eval()(**inputs).logits)


def with_lora(network, **options):
    """Not at its start, where an adapter changes nothing."""
    options = {"task_type": "SEQ_CLS", "target_modules": ["query", "value"]} | options
    torch.manual_seed(1)
    model = peft.get_peft_model(copy.deepcopy(network), peft.LoraConfig(r=2, **options))
    for parameter in model.parameters():
        if parameter.requires_grad:
            torch.nn.init.normal_(parameter, std=0.2)
    return model.eval()


@pytest.mark.parametrize(
    "changes",
    [
        {"architectures": None},
        {"architectures": ["BertModel"]},
        {"architectures": ["BertForMaskedLM"]},
        {"architectures": ["MySentimentModel"]},
        {"id2label": None, "label2id": {"negative": 0, "positive": 1}},
        {"id2label": {0: "LABEL_0", 1: "LABEL_1"}, "label2id": {"positive": 1, "negative": 0}},
    ],
    ids=str,
)
def test_a_trained_head_is_kept_whatever_the_config_lacks(open_model, recorder, tmp_path, changes):
    opened = open_model(saved(original := tiny.classifier(), tmp_path, **changes))
    assert [label.lower() for label in opened.task.labels] == ["negative", "positive"]
    assert not opened.needs_new_head
    assert ("does not have" in recorder.warnings) == ("MySentimentModel" in str(changes))
    assert_same_logits(opened.load_network(), original)


def test_a_head_has_the_size_of_its_tensors(open_model, tmp_path):
    original = tiny.classifier(labels="abc")
    model = saved(original, tmp_path / "model", id2label=None, label2id=None)
    torch.save(original.state_dict(), tmp_path / "model/pytorch_model.bin")
    (tmp_path / "model/model.safetensors").unlink()
    rows = [(text, number % 3) for number, (text, _) in enumerate(tiny.reviews(30, 0))]
    opened = open_model(model, f"data.path={tiny.write_csv(tmp_path / 'rows.csv', rows)}")
    assert_same_logits(opened.load_network(), original)


def test_id2label_must_number_the_heads_outputs(open_model, tmp_path):
    with pytest.raises(UserError, match=r"id2label in the config\.json .* has the keys 1, 2"):
        open_model(saved(tiny.classifier(), tmp_path, id2label={1: "negative", 2: "positive"}))


@pytest.mark.parametrize("dry_run", [True, False])
def test_trained_tensors_that_would_be_dropped_stop_the_job(run_job, tmp_path, dry_run):
    job = (saved(tiny.classifier(), tmp_path), *UNTOUCHED, f"dry_run={dry_run}")
    extra = {"projection.weight": torch.ones(2, 2), "cls.predictions.bias": torch.ones(2)}
    file = tmp_path / "model.safetensors"
    save_file(load_file(file) | extra, file)
    run_job(*job, ALLOWED)
    with pytest.raises(UserError, match=r"1 trained tensor\(s\) .*: projection\.weight\."):
        run_job(*job)


def test_layers_that_the_config_leaves_out_stop_the_job(open_model, tmp_path):
    opened = open_model(saved(tiny.classifier(layers=3), tmp_path, num_hidden_layers=2))
    with pytest.raises(UserError, match=r"does not use: bert\.encoder\.layer\.2"):
        opened.load_network()


def test_a_new_head_is_announced_with_its_reason(open_model, recorder, tmp_path):
    network = transformers.BertForPreTraining(tiny.config())
    open_model(saved(network, tmp_path / "pretrained")).load_network()
    assert "no head to keep, so it gets a new head" in str(recorder.all("note", "text"))
    assert not recorder.warnings

    model = saved(transformers.BertForQuestionAnswering(tiny.config()), tmp_path / "reader")
    opened = open_model(model, "model.task=text_classification")
    assert opened.load_network().classifier.out_features == 2
    assert "a BertForQuestionAnswering, is for another task" in recorder.warnings


@pytest.mark.parametrize(
    ("labels", "problem_type", "name"),
    [
        (tiny.CLASSES, "multi_label_classification", "head for multi_label_classification"),
        (["score"], "regression", "head for regression"),
    ],
)
def test_a_classifier_does_not_take_a_head_for_another_task(
    open_model, recorder, tmp_path, labels, problem_type, name
):
    model = saved(tiny.classifier(labels=labels), tmp_path, problem_type=problem_type)
    with pytest.raises(UserError, match=name):
        open_model(model, "model.task=text_classification")
    network = open_model(model, ALLOWED, "model.task=text_classification").load_network()
    assert network(**tiny.inputs("bert")).logits.shape == (3, 2)
    assert "thrown away" in recorder.warnings


def test_a_sentence_transformers_folder_is_known_for_what_it_is(open_model, recorder, tmp_path):
    model = saved(transformers.BertModel(tiny.config()), folder := tmp_path / "model")
    (folder / "modules.json").write_text("[]")
    texts = tiny.write_csv(tmp_path / "a.csv", [row[:1] for row in tiny.reviews(20, 0)], ["text"])
    with pytest.raises(UserError, match=r"model\.task=text_embedding"):
        open_model(model, f"data.path={texts}")

    (folder / "model_head.pkl").write_bytes(b"never opened")
    assert open_model(model).needs_new_head
    assert "SetFit model. Its own head (model_head.pkl)" in recorder.warnings
    dense = {"path": "2_Dense", "type": "sentence_transformers.models.Dense"}
    (folder / "modules.json").write_text(json.dumps([dense]))
    with pytest.raises(UserError, match="does not use: 2_Dense"):
        open_model(model)


def test_a_quantized_classifier_is_refused_before_its_weights_load(open_model, tmp_path):
    model = saved(tiny.classifier(), tmp_path, quantization_config={"quant_method": "gptq"})
    (tmp_path / "model.safetensors").write_text("not read")
    with pytest.raises(UserError, match="quantized already"):
        open_model(model)


def test_an_adapter_beside_full_weights_is_merged_and_delivered(run_job, tmp_path):
    model = saved(base := tiny.classifier(), tmp_path)
    before = run_job(model, *UNTOUCHED)
    (adapted := with_lora(base)).save_pretrained(tmp_path)
    job = run_job(model, *UNTOUCHED)
    assert job.metrics["eval_loss"] != before.metrics["eval_loss"]
    delivered, inputs = job.folder / "model", tiny.inputs("bert")
    exact = {"INFERENCE_PRECISION_HINT": "f32"}
    found = OVModelForSequenceClassification.from_pretrained(delivered, ov_config=exact)(**inputs)
    torch.testing.assert_close(found.logits, adapted(**inputs).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize("with_tokenizer", [True, False])
def test_an_adapter_alone_brings_its_head_to_its_base(open_model, tmp_path, with_tokenizer):
    base = tiny.save(transformers.BertForPreTraining(tiny.config()), tmp_path / "base")
    network = transformers.BertForSequenceClassification.from_pretrained(base, num_labels=3)
    (adapted := with_lora(network)).save_pretrained(tmp_path / "adapter")
    if with_tokenizer:
        transformers.AutoTokenizer.from_pretrained(base).save_pretrained(tmp_path / "adapter")
    rows = [(text, number % 3) for number, (text, _) in enumerate(tiny.reviews(30, 0))]
    data = tiny.write_csv(tmp_path / "rows.csv", rows)
    job = (f"model.id={tmp_path / 'adapter'}", f"data.path={data}")
    assert_same_logits(open_model(*job).load_network(), adapted)
    assert open_model(job[0]).load_network().classifier.weight.shape == (2, tiny.WIDTH)

    (base / "model.safetensors").unlink()
    with pytest.raises(UserError, match=r"is a PEFT adapter.*merge_and_unload"):
        open_model(*job)


def test_an_adapter_for_a_bare_encoder_or_a_language_model_is_merged(open_model, tmp_path):
    model = saved(encoder := transformers.BertModel(tiny.config()), tmp_path / "encoder")
    (adapted := with_lora(encoder, task_type=None)).save_pretrained(tmp_path / "encoder")
    inputs = tiny.inputs("bert")
    found = open_model(model).load_network().bert(**inputs)
    torch.testing.assert_close(found.pooler_output, adapted(**inputs).pooler_output)

    folder = tiny_lm.save(decoder := tiny_lm.network("llama"), tmp_path / "llama")
    adapted = with_lora(decoder, task_type="CAUSAL_LM", target_modules=["q_proj"])
    adapted.save_pretrained(folder)
    ids = torch.arange(5, 15)[None]
    found = open_model(f"model.id={folder}").load_network()(ids).logits
    torch.testing.assert_close(found, adapted(ids).logits, atol=1e-4, rtol=0)


def test_an_adapter_that_cannot_be_merged_whole_is_refused(open_model, tmp_path):
    model = saved(tiny.classifier(layers=2), tmp_path)
    with_lora(tiny.classifier(layers=3)).save_pretrained(tmp_path)
    with pytest.raises(UserError, match="do not fit the base model"):
        open_model(model).load_network()
    prompt = peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=2)
    peft.get_peft_model(tiny.classifier(layers=2), prompt).save_pretrained(tmp_path)
    with pytest.raises(UserError, match="learns a prompt"):
        open_model(model).load_network()


def mean_loss(network, processor, pictures, mode="RGB"):
    files = sorted(pictures.glob("validation/*/*"))
    pixels = processor([Image.open(file).convert(mode) for file in files], return_tensors="pt")
    labels = torch.tensor([tiny.CLASSES.index(file.parent.name) for file in files])
    return torch.nn.functional.cross_entropy(network(**pixels).logits, labels).item()


def test_a_distilled_deit_keeps_both_heads(run_job, pictures_folder, tmp_path):
    shape = tiny.config("vit", initializer_range=0.2, id2label=dict(enumerate(tiny.CLASSES)))
    config = transformers.DeiTConfig(**shape.to_diff_dict() | {"model_type": "deit"})
    network = transformers.DeiTForImageClassificationWithTeacher(config).eval()
    job = run_job(saved(network, tmp_path), f"data.path={pictures_folder}", *UNTOUCHED)
    expected = mean_loss(
        network, transformers.AutoImageProcessor.from_pretrained(tmp_path), pictures_folder
    )
    assert job.metrics["eval_loss"] == pytest.approx(expected, abs=1e-4)
    assert "finetune/steps" not in job.metrics


def test_a_one_channel_model_gets_one_channel(run_job, pictures_folder, tmp_path):
    model = saved(tiny.classifier("vit", num_channels=1), tmp_path)
    job = run_job(model, f"data.path={pictures_folder}", *UNTOUCHED)
    delivered = job.folder / "model"
    exact = {"INFERENCE_PRECISION_HINT": "f32"}
    network = OVModelForImageClassification.from_pretrained(delivered, ov_config=exact)
    processor = transformers.AutoImageProcessor.from_pretrained(delivered)
    expected = mean_loss(network, processor, pictures_folder, "L")
    assert job.metrics["eval_loss"] == pytest.approx(expected, abs=1e-4)


def test_a_token_without_an_embedding_is_refused(open_model, tmp_path):
    for folder in (
        tiny.save(tiny.classifier(), tmp_path / "bert"),
        tiny_lm.save(tiny_lm.network("llama"), tmp_path / "llama"),
    ):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        tokenizer.add_tokens([f"brand{number}" for number in range(300)])
        tokenizer.save_pretrained(folder)
        with pytest.raises(UserError, match=r"has no row, such as 'brand\d+'"):
            open_model(f"model.id={folder}")


def t5(folder):
    sizes = {"d_model": 16, "d_kv": 4, "d_ff": 16, "num_layers": 1, "num_heads": 4}
    config = transformers.T5Config(**sizes, vocab_size=200, decoder_start_token_id=0)
    transformers.T5ForSequenceClassification(config).save_pretrained(folder)
    return f"model.id={folder}"


def test_a_sentencepiece_vocabulary_loads_and_its_absence_is_noticed(open_model, tmp_path):
    with pytest.raises(UserError, match="has no tokenizer"):
        open_model(model := t5(tmp_path))
    texts = [text for text, _ in tiny.reviews(200, 0)]
    special = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_prefix=tmp_path / "spiece", vocab_size=36, **special
    )
    opened = open_model(model, f"data.path={tiny.write_splits(tmp_path / 'data')}")
    assert len({token for row in opened.eval_examples for token in row.features["input_ids"]}) > 15


def test_every_tokenizers_vocabulary_is_downloaded():
    from fnmatch import fnmatch

    from transformers.models.auto import modeling_auto, tokenization_auto

    names = set()
    for model_type in modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES:
        if name := tokenization_auto.TOKENIZER_MAPPING_NAMES.get(model_type):
            try:
                names.update(getattr(transformers, name).vocab_files_names.values())
            except (ImportError, AttributeError):  # it needs a library that we do not install
                continue
    assert {"spiece.model", "merges.txt", "spm.model"} <= names
    for name in {*names, "bpe.codes", "source.spm"}:
        assert any(fnmatch(name, pattern) for pattern in checkpoint.SMALL_FILES), name


def test_the_saved_tokenizer_pads_so_that_a_batch_gives_each_rows_answer(run_job, tmp_path):
    model = saved(tiny.classifier(), tmp_path)
    transformers.AutoTokenizer.from_pretrained(tmp_path, padding_side="left").save_pretrained(
        tmp_path
    )
    delivered = run_job(model, *UNTOUCHED).folder / "model"
    tokenizer = transformers.AutoTokenizer.from_pretrained(delivered)
    exact = {"INFERENCE_PRECISION_HINT": "f32"}
    network = OVModelForSequenceClassification.from_pretrained(delivered, ov_config=exact)
    texts = ["good", "a bad a dull a broken"]
    alone = [network(**tokenizer(text, return_tensors="np")).logits[0] for text in texts]
    together = network(**tokenizer(texts, padding=True, return_tensors="np")).logits
    np.testing.assert_allclose(together, alone, atol=1e-4)


def test_a_language_models_tokenizer_is_saved_to_pad_on_the_left(open_model, lm_folder, tmp_path):
    open_model(f"model.id={lm_folder('llama')}").predictor.save(tmp_path)
    assert re.search(r'"padding_side": "left"', (tmp_path / "tokenizer_config.json").read_text())
