import json
import shutil

import numpy as np
import pytest
import tiny
import torch
import transformers
from optimum.intel import OVModelForSequenceClassification

import runner
from runner import UserError
from runner.backends.openvino import OpenVINO
from runner.core.errors import GateError, UnsupportedError
from runner.runtime.openvino import read_ir

ALL_THREE = (
    "algorithm=[movement_sparsity,distillation,quantization]",
    "algorithm.target_sparsity=0.6",
)


@pytest.fixture(scope="module")
def compressed(run_job):
    return run_job(*ALL_THREE, "benchmark.enabled=true")


def test_all_three_give_a_smaller_int8_model_that_still_works(compressed):
    metrics = compressed.metrics
    assert metrics["baseline_accuracy"] > 0.9
    assert metrics["accuracy"] > 0.85
    assert metrics["accuracy_drop_low"] < metrics["accuracy_drop"] < metrics["accuracy_drop_high"]
    assert metrics["sparsity"] == pytest.approx(0.6, abs=0.01)
    removed = metrics["baseline_parameters"] - metrics["parameters"]
    assert removed >= metrics["sparsity"] * tiny.ENCODER_WEIGHTS
    files = (compressed.folder / "model").glob("openvino_model.*")
    assert metrics["size_mb"] == sum(file.stat().st_size for file in files) / 1e6
    assert metrics["baseline_size_mb"] > metrics["baseline_parameters"] * 4 / 1e6  # true f32
    assert metrics["speedup"] == metrics["baseline_latency_mean_ms"] / metrics["latency_mean_ms"]
    assert metrics["num_fake_quantize"] > 0
    for stage in compressed.report.all("stage", "name"):
        assert metrics[f"time/{stage}"] > 0
        assert metrics[f"peak_rss_mb/{stage}"] > 100


def test_loading_a_model_whose_ir_alone_is_int8_says_so(compressed, run_job):
    with pytest.warns(UserWarning, match="before quantization"):
        network = runner.load(compressed.folder)
    assert network.num_parameters() == compressed.metrics["parameters"]
    untrained = run_job("algorithm=quantization", last_stage="export").folder
    (untrained / "result.json").touch()
    with pytest.raises(UserError, match="compressed only another form"):
        runner.load(untrained)


def test_the_ir_takes_any_batch_and_length(compressed):
    for port in read_ir(compressed.folder / "model").inputs:
        assert [dimension.is_dynamic for dimension in port.get_partial_shape()] == [True, True]


def test_optimum_reproduces_the_accuracy(compressed, tmp_path):
    model = shutil.copytree(compressed.folder / "model", tmp_path / "model", symlinks=True)
    loaded = OVModelForSequenceClassification.from_pretrained(model)
    tokenizer, right = transformers.AutoTokenizer.from_pretrained(model), 0
    for text, label in tiny.reviews(100, seed=2):
        best = int(loaded(**tokenizer(text, return_tensors="pt")).logits.argmax())
        right += loaded.config.id2label[best] == label
    assert right / 100 == compressed.metrics["accuracy"]


def test_a_repeat_reuses_the_stages_and_tells_the_same_story(compressed, run_job):
    reordered = "algorithm=[distillation,movement_sparsity,quantization]"
    again = run_job(reordered, ALL_THREE[1], "benchmark.enabled=true")
    assert {"baseline", "train", "convert", "compress"} <= set(again.report.reused)
    for name in ("accuracy", "eval_loss", "sparsity", "parameters", "size_mb"):
        assert again.metrics[name] == compressed.metrics[name]
    assert again.report.curve("loss") == compressed.report.curve("loss")
    assert again.metrics["baseline_latency_ms"] != compressed.metrics["baseline_latency_ms"]


def test_a_changed_setting_redoes_only_what_it_shapes(compressed, run_job):
    report = run_job(*ALL_THREE, "calibration.samples=16", "data.max_eval=20").report
    assert report.reused == ["baseline", "baseline_export", "train", "convert"]
    # Those were scored on other rows.
    assert compressed.report.curve("eval/accuracy") and not report.curve("eval/accuracy")


def test_training_under_bf16_and_calibration_in_batches(compressed, run_job):
    outcome = run_job(*ALL_THREE, "train.precision=bf16", "calibration.batch_size=4")
    assert outcome.report.curve("loss") != compressed.report.curve("loss")
    assert outcome.metrics["accuracy"] > 0.85


def test_none_is_the_baseline(run_job):
    metrics = run_job("algorithm=none", "benchmark.enabled=false").metrics
    assert (metrics["agreement"], metrics["accuracy_drop"]) == (1, 0)
    assert (metrics["compression_ratio"], metrics["num_int8_layers"]) == (1, 0)
    assert not {"sparsity", "latency_ms", "speedup"} & set(metrics)


def test_flipped_labels_under_the_same_name_give_new_results(run_job, classifier_folder, tmp_path):
    job = ("algorithm=none", f"model.id={classifier_folder}", f"data.path={tmp_path}")
    rows = tiny.reviews(101, seed=3)
    tiny.write_splits(tmp_path, validation=rows)
    before = run_job(*job)
    flip = {"positive": "negative", "negative": "positive"}
    tiny.write_splits(tmp_path, validation=[(text, flip[label]) for text, label in rows])
    after = run_job(*job)
    assert after.metrics["accuracy"] == pytest.approx(1 - before.metrics["accuracy"])
    assert "baseline" in after.report.reused
    assert "finetune.enabled=true" in before.report.warnings + after.report.warnings


def test_a_checkpoint_overwritten_under_the_same_name_gives_new_results(run_job, tmp_path):
    network = tiny.classifier()
    job = ("algorithm=none", f"model.id={tiny.save(network, tmp_path)}")
    before = run_job(*job)
    with torch.no_grad():
        network.classifier.weight.neg_()
        network.classifier.bias.neg_()
    tiny.save(network, tmp_path)
    after = run_job(*job)
    assert after.report.reused == []
    assert after.metrics["accuracy"] == pytest.approx(1 - before.metrics["accuracy"])
    assert after.metrics["eval_loss"] != before.metrics["eval_loss"]


def test_without_a_cache_only_the_model_is_left(run_job, classifier_folder, tmp_path):
    cache = ("cache.enabled=false", f"cache.dir={tmp_path / 'cache'}")
    outcome = run_job("algorithm=none", f"model.id={classifier_folder}", *cache)
    assert not (tmp_path / "cache").exists()
    assert {path.name for path in outcome.folder.iterdir() if path.is_dir()} == {"model", "torch"}
    assert read_ir(outcome.folder / "model").outputs


@pytest.mark.parametrize("family", ["distilbert", "roberta"])
def test_other_families_are_cut_and_exported_on_pairs(run_job, family, tmp_path):
    model = tiny.save(tiny.classifier(family), tmp_path / "model")
    rows = [(text, text[::-1], label) for text, label in tiny.reviews(80, seed=4)]
    data = tiny.write_csv(tmp_path / "pairs.csv", rows, ("premise", "hypothesis", "label"))
    outcome = run_job(
        *ALL_THREE, "algorithm.target_sparsity=0.9", f"model.id={model}", f"data.path={data}"
    )
    assert outcome.metrics["num_dropped_sublayers"] > 0
    assert outcome.metrics["export_max_rel_diff"] < 1e-4
    assert outcome.metrics["eval_samples"] == 16
    saved = json.loads((outcome.folder / "model/config.json").read_text())
    assert saved["id2label"] == {"0": "NEGATIVE", "1": "POSITIVE"}


def test_unlabelled_data_is_scored_by_agreement(run_job, classifier_folder, tmp_path):
    data = tiny.write_csv(tmp_path / "a.csv", [row[:1] for row in tiny.reviews(50, 5)], ["text"])
    job = (f"model.id={classifier_folder}", f"data.path={data}")
    metrics = run_job("algorithm=none", *job).metrics
    assert metrics["agreement"] == 1
    assert "accuracy" not in metrics
    with pytest.raises(UserError, match="Training needs labelled rows"):
        run_job("algorithm=movement_sparsity", *job)
    with pytest.raises(UserError, match="needs labelled evaluation rows"):
        run_job("gate.max_accuracy_drop=0.01", *job)


def test_a_wrong_export_fails_the_job(run_job, classifier_folder, monkeypatch):
    export = OpenVINO.export

    def export_with_wrong_weights(self, saved, folder):
        export(self, saved, folder)
        weights = (folder / "openvino_model.bin").read_bytes()
        head = tiny.classifier().classifier.weight.detach().numpy()
        assert head.tobytes() in weights
        wrong = weights.replace(head.tobytes(), (head * np.float32(1.01)).tobytes())
        (folder / "openvino_model.bin").write_bytes(wrong)

    monkeypatch.setattr(OpenVINO, "export", export_with_wrong_weights)
    with pytest.raises(GateError, match="The export is wrong"):
        run_job("algorithm=none", f"model.id={classifier_folder}")


def test_a_family_that_cannot_be_pruned_is_refused_before_its_weights_load(run_job, tmp_path):
    tiny.config("albert").save_pretrained(tmp_path)
    (tmp_path / "model.safetensors").write_text("not weights")
    with pytest.raises(UnsupportedError, match="does not work with albert"):
        run_job("algorithm=movement_sparsity", f"model.id={tmp_path}")


def test_a_missing_head_needs_a_fine_tune(run_job):
    with pytest.raises(UserError, match=r"finetune\.enabled=false forbids"):
        run_job("finetune.enabled=false")


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_cuda_without_a_gpu_is_refused(run_job):
    with pytest.raises(UserError, match="say device=cpu"):
        run_job("device=cuda")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("algorithms", [ALL_THREE, ("algorithm=jpqd", "algorithm.control=penalty")])
def test_training_on_cuda(run_job, algorithms):
    torch.cuda.reset_peak_memory_stats()
    assert run_job(*algorithms, "device=cuda").metrics["accuracy"] > 0.85
    assert torch.cuda.max_memory_allocated() > 0


def test_every_delivered_file_has_the_usual_permissions(run_job, tmp_path):
    folder = run_job(
        "algorithm=movement_sparsity", "benchmark.enabled=false", last_stage="export"
    ).folder
    (tmp_path / "usual").touch()
    modes = {file.name: file.stat().st_mode for file in folder.rglob("*") if file.is_file()}
    assert {"network.safetensors", "masks.safetensors"} <= set(modes)
    assert set(modes.values()) == {(tmp_path / "usual").stat().st_mode}
