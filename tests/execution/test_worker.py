from pathlib import Path

import numpy as np
import openvino as ov
import pytest
import torch
from openvino import opset13 as ops

from runner.execution.worker import _explain

FULL_DISK = Path("/dev/full")


def save_ir(folder):
    inputs = ops.parameter([100_000], ov.Type.f32)
    model = ov.Model([ops.add(inputs, ops.constant([0.5] * 100_000, ov.Type.f32))], [inputs])
    ov.save_model(model, folder / "model.xml")


@pytest.mark.skipif(not FULL_DISK.exists(), reason="needs /dev/full")
@pytest.mark.parametrize("save", [save_ir, lambda folder: (folder / "model.bin").write_text("x")])
def test_a_full_disk_is_named_as_the_cause(save, tmp_path):
    (tmp_path / "model.bin").symlink_to(FULL_DISK)
    with pytest.raises((OSError, RuntimeError)) as raised:
        save(tmp_path)
    assert "the disk is full" in _explain(raised.value)


@pytest.mark.parametrize("library", [np, torch])
def test_a_lack_of_memory_is_named_as_the_cause(library):
    with pytest.raises((MemoryError, RuntimeError)) as raised:
        library.empty(2**58)
    assert _explain(raised.value).startswith("The job ran out of memory.")
