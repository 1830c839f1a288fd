import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import torch

from runner import UserError
from runner.core.hardware import check_device, cpu_gains_from_bf16


@pytest.mark.parametrize(
    ("name", "features", "gains"),
    [
        ("Intel Xeon", ["avx512_bf16", "amx_bf16"], True),
        ("Intel Xeon", ["avx512_bf16"], False),
        ("AMD EPYC", ["avx512_bf16"], True),
        ("AMD EPYC", ["avx2"], False),
        ("Neoverse V1", ["bf16"], True),
    ],
)
def test_bf16_training_is_chosen_only_where_it_is_faster(name, features, gains):
    assert cpu_gains_from_bf16(name, features) is gains


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine whose GPU cannot compute")
def test_a_device_that_is_listed_but_runs_no_kernel_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(UserError, match="torch cannot compute on device=cuda"):
        check_device("cuda")


@pytest.mark.parametrize("module", ["runner", "runner.cache"])
def test_a_system_without_fcntl_is_told_which_are_supported(module, tmp_path):
    arguments = ["dry_run=true"] if module == "runner" else [str(tmp_path), "--max-gb", "0"]
    script = "import runpy, sys; sys.modules['fcntl'] = None; "
    script += f"runpy.run_module({module!r}, run_name='__main__')"
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, cwd=tmp_path
    )
    assert done.returncode == 1
    assert "supports Linux and macOS" in done.stderr
    assert "Traceback" not in done.stderr


def test_the_metadata_names_the_systems_and_a_telemetry_release_that_obeys_the_opt_out():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert "Operating System :: POSIX :: Linux" in project["classifiers"]
    assert "openvino-telemetry>=2026.5.1" in project["dependencies"]
