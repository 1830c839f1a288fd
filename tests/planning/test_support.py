from pathlib import Path

import pytest

from runner import UserError
from runner.backends.fx import FX
from runner.core.errors import UnsupportedError
from runner.planning import support
from runner.planning.plan import make_plan
from runner.plugins import Checkpoint, registry


def test_the_docs_show_the_table_that_the_plugins_declare():
    assert support.table() in (Path(__file__).parents[2] / "docs/backends.md").read_text()


@pytest.mark.parametrize("backend", registry.names("backend"))
def test_what_the_table_leaves_out_is_refused_with_a_backend_that_works(configure, backend):
    for name in ("qat", "activation_sparsity", "quantization", "weight_compression"):
        row = next(line for line in support.table().splitlines() if line.startswith(f"| `{name}`"))
        config = configure("model=vit", f"algorithm={name}", f"backend={backend}")
        if {"all", backend} & set(row.split("|")[3].replace(",", "").split()):
            assert name in make_plan(config).algorithms
        else:
            with pytest.raises(UnsupportedError, match="backend=torch"):
                make_plan(config)


def test_a_backend_refuses_the_model_types_that_it_is_blocked_on(monkeypatch):
    monkeypatch.setattr(FX, "blocked", {"swin": "the exporter fails"})
    swin = Checkpoint("swin", Path(), "", {"model_type": "swin"}, trust_remote_code=False)
    with pytest.raises(UnsupportedError, match=r"the exporter fails\. Say backend=onnx or"):
        support.check_support({}, "fx", "image_classification", swin)
    assert "`fx` does not take swin models" in support.table()


@pytest.mark.parametrize(
    ("overrides", "error", "message"),
    [
        (["runtime.engine=onnxruntime"], UnsupportedError, "Say backend=onnx"),
        (["runtime.engine=onnxrumtime"], UserError, "Did you mean onnxruntime"),
        (["algorithm.batchnorm_samples=10"], UnsupportedError, "Say backend=torch"),
        (["algorithm=[weight_compression,quantization]"], UserError, "cannot be combined"),
        (["model=resnet18", "model.weights=absent.pth"], UserError, "is not a file"),
    ],
)
def test_what_cannot_work_is_refused_up_front(configure, overrides, error, message):
    with pytest.raises(error, match=message):
        make_plan(configure(*overrides))
