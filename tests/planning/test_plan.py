import subprocess
import sys
from pathlib import Path

import pytest

from runner import UserError
from runner.planning.compose import compose_values
from runner.planning.plan import make_plan, resolve
from runner.planning.search_path import conf_folder
from runner.plugins import registry

ALL_THREE = "algorithm=[movement_sparsity,distillation,quantization]"
SHIPPED = sorted(f"{file.parent.name}={file.stem}" for file in conf_folder().glob("*/*.yaml"))
SHIPPED += [one.replace("_float", "_int8") for one in SHIPPED if one.endswith("_float")]
SHIPPED += [f"algorithm={name}" for name in registry.names("algorithm")]


@pytest.fixture
def configure():
    """Composes in full every time, since composition is what these tests are about."""
    return lambda *overrides: resolve(compose_values(overrides), overrides, Path.cwd())


@pytest.mark.parametrize("choice", SHIPPED)
def test_each_shipped_option_makes_a_plan(configure, choice, tmp_path):
    (tmp_path / "nncf.json").write_text('{"algorithm": "quantization"}')
    needs = {
        "model=custom": ["model.id=some/checkpoint"],
        "algorithm=activation_sparsity": ["backend=torch"],
        "algorithm=padding_merging": ["model=whisper"],
        "algorithm=int4_distilled": ["model=smollm2"],
        "algorithm=nncf_config": [f"algorithm.path={tmp_path / 'nncf.json'}"],
    }
    for name in ("smollm2", "distilgpt2", "opt", "tinyllama"):
        needs[f"model={name}"] = ["algorithm=weight_compression"]
    extra = needs.get(choice, ["model=vit"] if "merg" in choice else [])
    assert make_plan(configure(choice, *extra)).stages[-1] == "gate"


def test_an_algorithms_option_has_the_defaults_of_its_class():
    for name in registry.names("algorithm"):
        settings = registry.load("algorithm", name).Settings
        composed = compose_values([f"algorithm={name}"])["algorithm"][name]
        assert composed.keys() == settings.model_fields.keys()
        assert settings(**composed) == settings()


def test_an_int8_recipe_is_its_float_twin_and_quantization(configure):
    twin, recipe = (configure(f"algorithm=prune60_{form}") for form in ("float", "int8"))
    assert recipe.algorithm == twin.algorithm | configure("algorithm=quantization").algorithm
    assert recipe.train == twin.train


@pytest.mark.parametrize(
    ("algorithm", "optional"),
    [
        ("none", []),
        ("jpqd", ["train", "convert"]),
        ("quantization", ["compress"]),
        ("[distillation,movement_sparsity]", ["train", "convert"]),
        ("[movement_sparsity,quantization]", ["train", "convert", "compress"]),
    ],
)
def test_stages_follow_from_the_algorithms(configure, algorithm, optional):
    stages = make_plan(configure(f"algorithm={algorithm}", "benchmark.enabled=false")).stages
    assert stages == [
        "data",
        "baseline",
        "baseline_export",
        *optional,
        "export",
        "evaluate",
        "gate",
    ]


@pytest.mark.parametrize(("model", "target"), [("bert", 0.7), ("wav2vec2", 0.5)])
def test_jpqd_is_all_three_at_the_sparsity_that_suits_the_model(configure, model, target):
    chosen = configure(f"model={model}", "algorithm=jpqd").algorithm
    assert set(chosen) == {"movement_sparsity", "distillation", "qat"}
    assert chosen["movement_sparsity"]["target_sparsity"] == target


def test_a_short_key_goes_to_the_algorithm_that_has_it(configure):
    short = configure(ALL_THREE, "algorithm.target_sparsity=0.5", "algorithm.smooth_quant=false")
    full = configure(
        ALL_THREE,
        "algorithm.movement_sparsity.target_sparsity=0.5",
        "algorithm.quantization.smooth_quant=false",
    )
    assert short == full
    assert short.algorithm["movement_sparsity"]["target_sparsity"] == 0.5


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("train.epoch=3", "Unknown key train.epoch. Did you mean train.epochs?"),
        ("+train.epoch=3", "Unknown key train.epoch. Did you mean epochs?"),
        ("+colour=red", "Unknown key colour"),
        ("model=brt", "Did you mean bert?"),
        ("model=custom", "model.id is not set"),
        ("model.id=./nowhere", "not a folder with a config.json"),
        ("model.task=dancing", "No task named 'dancing'"),
        ("backend=tensorrt", "Choose from: fx, onnx, openvino"),
        ("algorithm=[quantization,distillation]", "List distillation first"),
        ("algorithm=[none,quantization]", "none cannot be listed"),
        ("algorithm=[qat,quantization]", "qat already makes the model int8"),
        ("algorithm=jpqd algorithm.ignored_scopes=x", "or algorithm.qat.ignored_scopes"),
        ("algorithm=qat algorithm.ignored_scopes='{re}('", "not a regular expression"),
        ("algorithm=jpqd algorithm.importance_regularization_factor=1", "control=penalty"),
        (
            "algorithm=jpqd algorithm.sparse_structure_by_scopes=[{mode:block,target_scopes:a}]",
            "mode block needs sparse_factors",
        ),
        (
            "algorithm=qat algorithm.activation_modes=[{mod:symmetric,target_scopes:a}]",
            "Unknown key algorithm.qat.activation_modes.0.mod. Did you mean mode?",
        ),
        ("algorithm=nncf_config", "Add algorithm.path=FILE"),
        ("algorithm=[]", "No algorithm is chosen"),
        ("algorithm.alpha=0.5", "Unknown key algorithm.alpha"),
        ("+algorithm.alpha=0.5", "Unknown key algorithm.alpha"),
        ("algorithm=distillation algorithm.alpah=1", "Did you mean algorithm.alpha?"),
        ("algorithm=distillation algorithm.alpha=2", "alpha=2 is not valid"),
        (
            "algorithm=distillation algorithm.alpha=1 algorithm.distillation.alpha=0",
            "are one setting",
        ),
        ("algorithm=movement_sparsity algorithm.target_sparsity=80", "less than 1"),
        (
            "algorithm=movement_sparsity algorithm.warmup_end_epoch=3 train.epochs=2",
            "does not end within train.epochs",
        ),
        ("gate.max_accuracy_drop=1", "one point is 0.01"),
        ("train.learning_rate=nan", "finite"),
        ("train.epochs=0", "greater than 0, or it should be 'auto'"),
        ("train.epochs=true", "train.epochs=True is not valid"),
        ("device=gpu", "cpu, cuda or cuda:N"),
        ("data.path=nowhere.csv", "does not exist"),
        ("data=sst2 data.path=.", "Both a hub set"),
        ("stages=[polish]", "No stage named 'polish'"),
        ("data.path=a(b", "Cannot parse"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(configure, overrides, message):
    with pytest.raises(UserError) as raised:
        make_plan(configure(*overrides.split()))
    assert message in str(raised.value)


@pytest.mark.parametrize(
    "arguments", [["--help"], ["--cfg", "job"], [ALL_THREE, "algorithm.alpha=2"], ["typo=1"]]
)
def test_help_and_mistakes_import_nothing_heavy(arguments, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "runner", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "hydra" in imported
    assert not imported & {"torch", "transformers", "mlflow", "openvino", "nncf", "numpy"}
    assert "Traceback" not in done.stderr
    assert done.returncode == (0 if arguments[0].startswith("--") else 1)


def test_a_sweep_over_algorithms_takes_a_key_that_they_all_have(command):
    # Each job is refused at once, for a reason that shows it got the key.
    sweep = ("-m", "algorithm=int4_weights,nf4_weights")
    printed = command(*sweep, "algorithm.ratio=7")[1]
    assert printed.count("Error: algorithm.weight_compression.ratio=7") == 2
    assert "Not every algorithm" in command(*sweep, "algorithm.preset=mixed")[1]
