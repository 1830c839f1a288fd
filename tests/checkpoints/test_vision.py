"""timm and torchvision models: their names, weights and preprocessing."""

import functools
import hashlib
import http.server
import json
import threading

import numpy as np
import pytest
import timm
import tiny
import torch
import torchvision
from PIL import Image
from safetensors.torch import save_file

import runner
from runner import UserError
from runner.checkpoints.finding import find_checkpoint
from runner.checkpoints.vision import timm_source, torchvision_source
from runner.checkpoints.vision.description import Description
from runner.checkpoints.vision.state_dict import read_weights, without_prefix
from runner.tasks.image_classification.transforms import LibraryPreprocessor

SMALL = "shufflenet_v2_x0_5"


class RunsCode:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return open, (str(self.marker), "w")


@pytest.fixture(scope="module")
def picture():
    coarse = np.random.default_rng(0).integers(0, 256, (40, 30, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((333, 450))


@pytest.fixture
def own_weights(open_model, pictures_folder, tmp_path):
    def open_(state, name=f"torchvision/{SMALL}", *overrides):
        torch.save(state, tmp_path / "weights.pth")
        weights = f"model.weights={tmp_path / 'weights.pth'}"
        return open_model(f"model.id={name}", weights, f"data.path={pictures_folder}", *overrides)

    return open_


@pytest.mark.parametrize(
    "name", ["resnet50", "resnet50.IMAGENET1K_V1", "swin_v2_s", "vit_b_16.IMAGENET1K_SWAG_E2E_V1"]
)
def test_torchvision_weights_bring_their_own_preprocessing(picture, name):
    architecture, _, tag = name.partition(".")
    expected = torchvision.models.get_model_weights(architecture)[tag or "DEFAULT"].transforms()
    found = LibraryPreprocessor(torchvision_source.describe(name)[0])([picture], "np")[
        "pixel_values"
    ]
    np.testing.assert_array_equal(found[0], expected(picture))


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "resnet18.tv_in1k", "inception_v3"])
def test_timm_weights_bring_their_own_preprocessing(picture, name):
    with torch.device("meta"):
        config = timm.data.resolve_model_data_config(timm.create_model(name))
    found = LibraryPreprocessor(timm_source.describe(name)[0])([picture], "np")["pixel_values"]
    np.testing.assert_array_equal(found[0], timm.data.create_transform(**config)(picture))


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
@pytest.mark.parametrize("input_size", [(3, 32, 32), (3, 25, 40), (1, 33, 33)])
@pytest.mark.parametrize("crop_pct", [0.875, 1, 1.15])
def test_each_of_timms_ways_to_crop_gives_timms_own_pixels(
    picture, crop_mode, input_size, crop_pct
):
    channels = input_size[0]
    steps = {"input_size": input_size, "crop_mode": crop_mode, "crop_pct": crop_pct}
    steps |= {"interpolation": "bicubic", "mean": [0.4] * channels, "std": [0.3] * channels}
    ours = LibraryPreprocessor(Description("timm", "any", {}, [], steps))
    for size in [(61, 47), (20, 75), (32, 32)]:
        image = picture.resize(size).convert("RGB" if channels == 3 else "L")
        expected = timm.data.create_transform(**steps)(image)
        np.testing.assert_array_equal(ours([image], "np")["pixel_values"][0], expected)


def test_a_timm_config_takes_what_it_leaves_out_from_its_architecture():
    bare = timm_source.from_config({"architecture": "inception_v3", "num_classes": 3})
    assert bare.preprocessing == timm_source.describe("inception_v3")[0].preprocessing
    assert len(bare.labels) == 3
    with pytest.raises(UserError, match=r"'BICUBIC'.*pretrained_cfg"):
        timm_source.from_config({"architecture": "resnet18", "interpolation": "BICUBIC"})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model=resnet18", "model.id=resnet81"], "timm has no model named resnet81"),
        (["model=resnet18", "model.id=resnet18.a9_in1k"], "no weights named resnet18.a9_in1k"),
        (["model=torchvision_resnet18", "model.id=resnet_50"], "Did you mean resnet50"),
        (["model=torchvision_resnet18", "model.id=resnet50.V3"], "no weights V3"),
        (["model=custom", "model.id=resnet50"], "timm/resnet50 or torchvision/resnet50"),
    ],
)
def test_a_wrong_name_is_refused(configure, overrides, message):
    with pytest.raises(UserError, match=message):
        find_checkpoint(configure(*overrides).model)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: {"epoch": 3, "state_dict": {f"module.{n}": t for n, t in state.items()}},
        lambda state: {"model": {f"_orig_mod.{n}": t for n, t in state.items()}, "optimizer": {}},
    ],
)
def test_a_state_dict_as_training_scripts_save_it(wrap, tmp_path):
    state = torch.nn.Linear(2, 3).state_dict()
    torch.save(wrap(state), tmp_path / "a.pth")
    save_file(state, tmp_path / "b.bin")  # its name does not count
    for file in tmp_path.iterdir():
        torch.testing.assert_close(without_prefix(read_weights(file).state, state), dict(state))


def test_pickled_code_is_not_run(tmp_path):
    torch.save({"weight": torch.ones(1), "extra": RunsCode(tmp_path / "ran")}, tmp_path / "a.pth")
    with pytest.raises(UserError, match="would run code"):
        read_weights(tmp_path / "a.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("cut", [0, 5, 300])
@pytest.mark.parametrize("save", [torch.save, save_file])
def test_a_truncated_file_is_named(save, cut, tmp_path):
    save({"weight": torch.ones(500)}, file := tmp_path / "weights")
    file.write_bytes(file.read_bytes()[:cut])
    with pytest.raises(UserError, match="weights is damaged"):
        read_weights(file)


def test_own_weights_keep_their_head_and_its_order(own_weights, recorder):
    network = tiny.seeded(torchvision.models.get_model(SMALL, num_classes=2))
    opened = own_weights(network.state_dict(), SMALL)  # timm has none of this name
    assert (opened.needs_new_head, opened.task.labels) == (False, ["negative", "positive"])
    assert "alphabetical order" in recorder.warnings
    pixels = torch.randn(2, 3, 64, 64)
    assert torch.equal(opened.load_network()(pixels), network(pixels))

    swapped = own_weights(network.state_dict(), SMALL, "data.label_map={negative:1,positive:0}")
    assert [row.label for row in swapped.eval_examples] == [
        1 - r.label for r in opened.eval_examples
    ]


def test_other_classes_get_a_new_head_on_the_same_body(own_weights):
    network = torchvision.models.get_model(SMALL)
    opened = own_weights(network.state_dict())
    assert opened.needs_new_head
    loaded = opened.load_network()
    assert loaded.fc.out_features == 2
    assert torch.equal(loaded.conv5[0].weight, network.conv5[0].weight)


def test_weights_of_another_network_are_refused(own_weights):
    state = torchvision.models.get_model(SMALL).state_dict()
    del state["conv1.0.weight"]
    with pytest.raises(UserError, match=r"lacks 1 of its tensors, such as conv1\.0\.weight"):
        own_weights(state).load_network()
    with pytest.raises(UserError, match="does not fit timm's test_resnet"):
        own_weights(state, "timm/test_resnet").load_network()


def test_new_weights_under_the_same_name_are_another_checkpoint(configure, tmp_path):
    model = configure(f"model.id={SMALL}", "model.task=null", f"model.weights={tmp_path}/w").model
    digests = set()
    for _ in range(2):
        torch.save(torchvision.models.get_model(SMALL).state_dict(), model.weights)
        digests.add(find_checkpoint(model).digest)
    assert len(digests) == 2


def test_torchvision_weights_are_downloaded_and_checked(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    name = f"net-{hashlib.sha256(b'weights').hexdigest()[:8]}.pth"
    for file in (name, "net-00000000.pth"):
        (tmp_path / file).write_bytes(b"weights")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        assert torchvision_source.download(f"{url}/{name}", "net").read_bytes() == b"weights"
        for bad in ("net-00000000.pth", "absent.pth"):
            with pytest.raises(UserError, match=r"say model\.weights=FILE"):
                torchvision_source.download(f"{url}/{bad}", "net")
        server.shutdown()
    assert torchvision_source.download(f"{url}/{name}", "net").exists()  # from the cache


def test_a_timm_model_is_fine_tuned_and_trained_in_int8(run_job, pictures_folder, tmp_path):
    model = tiny.save_timm("resnet", tmp_path, labels=["a", "b", "c"])
    outcome = run_job(
        *(f"model.id={model}", f"data.path={pictures_folder}", "algorithm=[distillation,qat]"),
        *("backend=torch", "finetune.batch_size=8", "train.epochs=1", "train.learning_rate=1e-4"),
    )
    assert outcome.metrics["baseline_accuracy"] > 0.9
    assert outcome.metrics["accuracy"] > 0.9
    assert outcome.metrics["num_int8_layers"] == 17
    assert isinstance(runner.load(outcome.folder), timm.models.ResNet)
    saved = json.loads((outcome.folder / "model/config.json").read_text())
    assert saved["id2label"] == {"0": "negative", "1": "positive"}
    steps = json.loads((outcome.folder / "model/preprocessor_config.json").read_text())
    assert (steps["input_size"], steps["crop_pct"]) == ([3, tiny.SIDE, tiny.SIDE], 0.9)
