import pytest
import tiny
import torch
from safetensors.torch import load_file, save_file

from runner import UserError


@pytest.fixture
def folder(tmp_path):
    return tiny.save(tiny.classifier(), tmp_path / "model")


def test_missing_weights_are_not_made_up(open_model, folder):
    weights = load_file(folder / "model.safetensors")
    del weights["classifier.weight"]
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(UserError, match=r"such as classifier\.weight"):
        open_model(f"model.id={folder}").load_network()


def test_a_damaged_weights_file_is_named(open_model, folder):
    (folder / "model.safetensors").write_text("version https://git-lfs")
    with pytest.raises(UserError, match="Cannot load the weights"):
        open_model(f"model.id={folder}").load_network()


def test_a_checkpoint_without_its_tokenizer_is_refused(open_model, folder):
    for file in folder.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(UserError, match="tokenizer"):
        open_model(f"model.id={folder}")


def test_a_head_for_other_labels_is_replaced_and_the_rest_kept(open_model, tmp_path, recorder):
    original = tiny.classifier(labels=("ham", "spam"))
    network = open_model(f"model.id={tiny.save(original, tmp_path)}").load_network()
    assert network.config.id2label == {0: "negative", 1: "positive"}
    assert not torch.equal(network.classifier.weight, original.classifier.weight)
    assert torch.equal(network.bert.pooler.dense.weight, original.bert.pooler.dense.weight)
    assert "data.label_map" in recorder.warnings


def test_a_bf16_checkpoint_loads_as_f32(open_model, tmp_path):
    tiny.save(tiny.classifier().bfloat16(), tmp_path)
    assert open_model(f"model.id={tmp_path}").load_network().dtype == torch.float32
