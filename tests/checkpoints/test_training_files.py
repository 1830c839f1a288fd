"""timm and torchvision weights as training scripts write them."""

import argparse
import collections
import dataclasses
import datetime
import enum
import json
import pathlib

import numpy as np
import pytest
import timm
import tiny
import torch
import torchvision
from omegaconf import OmegaConf
from PIL import Image

import runner
from runner import UserError

UNTOUCHED = ("algorithm=none", "benchmark.enabled=false")


class AttributeDict(dict):
    pass


class Options(dict):
    pass


class Stage(enum.Enum):
    FIT = "fit"


@dataclasses.dataclass(slots=True)
class Schedule:
    rate: float


EXTRAS = {
    "dict subclass": Options(rate=0.1),
    "lightning": AttributeDict(rate=0.1, root=pathlib.Path("data"), stage=Stage.FIT),
    "omegaconf": OmegaConf.create({"optimizer": {"betas": [0.9, 0.99]}}),
    "numpy": [np.float64(0.9), np.arange(3), np.random.RandomState(0).get_state()],
    "slots": [Schedule(0.1), datetime.timedelta(1), collections.defaultdict(list, a=[1])],
    "functions": [
        torch.nn.functional.cross_entropy,
        torch.optim.AdamW,
        torch.nn.CrossEntropyLoss(),
    ],
}


def resnet(**options):
    return tiny.seeded(
        timm.create_model("test_resnet", num_classes=2, **options),
        torch.randn(4, options.get("in_chans", 3), 32, 32),
    )


@pytest.fixture
def open_weights(open_model, pictures_folder, tmp_path):
    def open_(content, model="timm/test_resnet"):
        torch.save(content, file := tmp_path / "last.ckpt")
        return open_model(
            f"model.id={model}", f"model.weights={file}", f"data.path={pictures_folder}"
        )

    return open_


def assert_same_weights(opened, network):
    torch.testing.assert_close(opened.load_network().state_dict(), network.state_dict())


@pytest.mark.parametrize("extra", EXTRAS)
def test_a_lightning_checkpoint_loads_whatever_else_it_holds(open_weights, extra):
    network = resnet()
    state = {f"backbone.{name}": tensor for name, tensor in network.state_dict().items()}
    state["criterion.weight"] = torch.ones(2)
    assert_same_weights(
        open_weights({"state_dict": state, "hyper_parameters": EXTRAS[extra]}), network
    )


def test_a_layer_that_a_wrapper_adds_is_not_dropped(open_weights):
    state = {f"net.{name}": tensor for name, tensor in resnet().state_dict().items()}
    with pytest.raises(UserError, match=r"1 too many, such as calibrator\.weight"):
        open_weights({"state_dict": state | {"calibrator.weight": torch.ones(2, 2)}}).load_network()


def test_timms_checkpoint_gives_its_averaged_weights_and_its_preprocessing(open_weights):
    averaged, last = resnet(), timm.create_model("test_resnet", num_classes=2)
    arguments = argparse.Namespace(img_size=48, mean=[0.1, 0.2, 0.3], std=None, interpolation="")
    states = {"state_dict": last.state_dict(), "state_dict_ema": averaged.state_dict()}
    opened = open_weights({"epoch": 3, "arch": "test_resnet", "args": arguments, **states})
    network = opened.load_network()
    assert_same_weights(opened, averaged)
    assert opened.predictor.collate(opened.eval_examples[:1])["pixel_values"].shape == (
        1,
        3,
        48,
        48,
    )
    assert list(network.config.preprocessing["mean"]) == [0.1, 0.2, 0.3]


def test_one_channel_weights_get_greyscale_images(open_weights, pictures_folder):
    grey = torchvision.models.resnet18(num_classes=2)
    grey.conv1 = torch.nn.Conv2d(1, 64, 7, 2, 3, bias=False)
    for model, network in {
        "torchvision/resnet18": grey,
        "timm/test_resnet": resnet(in_chans=1),
    }.items():
        opened = open_weights(network.state_dict(), model)
        assert_same_weights(opened, network)
        pixels = opened.predictor.collate(opened.eval_examples[:1])["pixel_values"]
        assert pixels.shape[:2] == (1, 1)
        steps = opened.load_network().config.preprocessing
        first = np.asarray(Image.open(pictures_folder / "validation/negative/0.png").convert("L"))
        found = pixels.mean() * steps["std"][0] + steps["mean"][0]
        assert found == pytest.approx(first.mean() / 255, abs=0.02)


def test_a_one_channel_timm_folder_runs_to_its_end(run_job, pictures_folder, tmp_path):
    timm.models._hub.save_for_hf(
        resnet(in_chans=1), str(tmp_path), {"label_names": tiny.CLASSES}, None, True
    )
    job = run_job(f"model.id={tmp_path}", f"data.path={pictures_folder}", *UNTOUCHED)
    assert (
        json.loads((job.folder / "model/preprocessor_config.json").read_text())["input_size"][0]
        == 1
    )
    assert runner.load(job.folder)(torch.zeros(1, 1, 32, 32)).shape == (1, 2)


def test_mnasnet_gets_the_version_that_it_asks_of_a_state_dict(open_weights, tmp_path):
    from runner.networks.store import load_network, save_network

    network = torchvision.models.mnasnet0_5(num_classes=2)
    save_network(
        open_weights(network.state_dict(), "torchvision/mnasnet0_5").load_network(), tmp_path
    )
    torch.testing.assert_close(load_network(tmp_path).state_dict(), network.state_dict())


@pytest.mark.parametrize(
    "names", [{"1": "positive", "0": "negative"}, {"positive": 1, "negative": 0}]
)
def test_timms_label_names_may_be_a_dict(open_model, pictures_folder, tmp_path, names):
    file = tiny.save_timm("resnet", tmp_path) / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"label_names": names}))
    opened = open_model(f"model.id={tmp_path}", f"data.path={pictures_folder}")
    assert (opened.task.labels, opened.needs_new_head) == (["negative", "positive"], False)
