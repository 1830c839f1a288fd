import pytest
import tiny
from omegaconf import OmegaConf

from runner import UserError
from runner.algorithms.nncf_config.translation import translate

CONFIG = """
{
  /* From an older project. */
  "input_info": [{"sample_size": [1, 128], "type": "long"}],
  "compression": [
    {
      "algorithm": "quantization",  // listed first, and still comes after the cut
      "preset": "performance",
      "export_to_onnx_standard_ops": true,
      "initializer": {"range": {"num_init_samples": 12, "type": "min_max"}},
      "scope_overrides": {"activations": {"{re}BertSdpaSelfAttention.*matmul_0": {"mode": "asymmetric", "bits": 4}}},
      "ignored_scopes": ["{re}NNCFEmbedding", "{re}NoSuchLayer",],
    },
    {
      "algorithm": "movement_sparsity",
      "params": {"warmup_start_epoch": 1, "warmup_end_epoch": 2, "importance_regularization_factor": 4},
      "sparse_structure_by_scopes": [
        {"mode": "block", "sparse_factors": [8, 16], "target_scopes": ["{re}BertAttention"]},
        {"mode": "per_dim", "axis": 0, "target_scopes": "{re}BertIntermediate"},
        {"mode": "per_dim", "axis": 1, "target_scopes": "{re}BertOutput"},
      ],
      "ignored_scopes": ["{re}BertPooler", "BertForSequenceClassification/NNCFLinear[classifier]/linear_0"],
    },
  ],
}
"""  # noqa: E501


@pytest.fixture
def write(tmp_path):
    def write_(text, encoding="utf-8"):
        (tmp_path / "nncf.json").write_text(text, encoding=encoding)
        return tmp_path / "nncf.json"

    return write_


def test_it_runs_as_the_native_config_that_it_prints(run_job, write):
    outcome = run_job(
        "algorithm=nncf_config", f"algorithm.path={write(CONFIG)}", last_stage="export"
    )
    metrics, warnings = outcome.metrics, outcome.report.warnings
    assert metrics["num_binary_masks"] == 12 * tiny.LAYERS
    assert metrics["parameters"] < metrics["baseline_parameters"] - tiny.ENCODER_WEIGHTS / 4
    assert metrics["num_int8_layers"] == 6 * tiny.LAYERS + 2
    assert metrics["train/quantized_steps"] == 10
    for name in ("input_info", "quantization.export_to_onnx", "matmul_0.bits", "NoSuchLayer"):
        assert name in warnings
    assert warnings.count("is not used") == 3

    (printed,) = (note for note in outcome.report.all("note", "text") if "became" in note)
    native = OmegaConf.to_container(OmegaConf.create(printed.partition("\n")[2]))["algorithm"]
    assert list(native) == ["qat", "movement_sparsity"]
    assert native["movement_sparsity"]["control"] == "penalty"
    qat = native["qat"]
    assert (qat["preset"], qat["range_estimator"], qat["calibration_samples"]) == (
        "performance",
        "minmax",
        12,
    )


def test_absent_keys_get_nncfs_defaults(write):
    file = write('{"algorithm": "quantization"}', "utf-16")
    translation = translate(file, with_teacher=False)
    expected = {
        "preset": "performance",
        "range_estimator": "mean_minmax",
        "calibration_samples": 256,
        "batchnorm_samples": 2000,
        "overflow_fix": True,
        "smooth_quant": False,
        "ignored_scopes": [],
        "validate_scopes": True,
    }
    assert expected.items() <= translation.algorithms["qat"].items()
    assert translation.unused == {}


def test_nncfs_distillation_loss_is_added_to_the_whole_task_loss(run_job, write):
    file = write('{"algorithm": "knowledge_distillation", "type": "softmax"}')
    assert translate(file, with_teacher=False).algorithms["distillation"]["temperature"] == 1
    report = run_job("algorithm=nncf_config", f"algorithm.path={file}", "train.epochs=1").report
    parts = zip(report.curve("task_loss"), report.curve("distillation_loss"), strict=True)
    assert report.curve("loss") == pytest.approx(list(map(sum, parts)), rel=1e-4)


def test_embeddings_are_quantized_unless_the_file_ignores_them(run_job, write):
    file = write('{"algorithm": "quantization"}')
    job = run_job(
        "algorithm=nncf_config", f"algorithm.path={file}", "train.epochs=1", last_stage="export"
    )
    assert job.metrics["num_int8_layers"] > 6 * tiny.LAYERS + 2


@pytest.mark.parametrize(
    "keys",
    [
        '"ignored_scopes": ["{re}Nothing"], "validate_scopes": true',
        '"scope_overrides": {"activations": {"{re}Nothing": {"mode": "asymmetric"}}}',
    ],
)
def test_scopes_are_validated(run_job, write, keys):
    file = write(f'{{"algorithm": "quantization", {keys}}}')
    with pytest.raises(UserError, match="matches nothing"):
        run_job("algorithm=nncf_config", f"algorithm.path={file}")


def test_a_teacher_gets_nncfs_weights_unless_the_user_says_otherwise(configure, write):
    job = ("algorithm=[nncf_config,distillation]", f"algorithm.path={write(CONFIG)}")
    for extra, alpha in (((), 0.5), (("algorithm.alpha=0.9",), 0.9)):
        settings = configure(*job, *extra).algorithm["distillation"]
        assert (settings["alpha"], settings["temperature"], settings["hidden_weight"]) == (
            alpha,
            2,
            0,
        )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"algorithm": "quantization",\n "preset" "mixed"}', "line 2"),
        ('{"algorithm": "quantization", "preset": 1, "preset": 2}', "preset"),
        ("", "not a valid NNCF config"),
        ("[" * 5000, "nests deeper than the limit"),
        ("[]", "names no algorithm"),
        ("[3]", "should be an object"),
        ('{"algorithm": "filter_pruning"}', "'filter_pruning', which has no counterpart"),
        ('[{"algorithm": "quantization"}, {"algorithm": "quantization"}]', "twice"),
        ('{"algorithm": "quantization", "preset": "fast"}', "preset='fast' is not valid"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_is_refused_with_its_cause(configure, write, text, message):
    with pytest.raises(UserError, match=message):
        configure("algorithm=nncf_config", f"algorithm.path={write(text)}")
