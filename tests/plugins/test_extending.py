"""Plugins and YAML from outside, through the real command line."""

import zipfile

import pytest
from processes import results, start

import runner


def output(*arguments, cwd):
    process = start(*arguments, cwd=cwd)
    return process.communicate(timeout=600)[0], process.returncode


@pytest.mark.usefixtures("example_plugin")
def test_the_example_package_adds_an_algorithm_a_stage_and_their_yaml(
    command, classifier_folder, tmp_path
):
    (own := tmp_path / "mine/model").mkdir(parents=True)
    (own / "ours.yaml").write_text("defaults: [bert]\nname: ours")
    code, printed = command(
        *("--config-dir=mine", "model=ours", f"model.id={classifier_folder}"),
        *("experiment=packed", "algorithm.zeroed_share=0.5"),
    )
    assert code == 0, printed
    (folder,), (result,) = tmp_path.glob("outputs/runs/*"), results(tmp_path)
    assert "name: ours" in (folder / "config.yaml").read_text()
    assert (runner.load(folder).bert.pooler.dense.weight == 0).float().mean() == 0.5
    assert "openvino_model.bin" in zipfile.ZipFile(folder / "archive/model.zip").namelist()
    assert 0 < result["metrics"]["archive_mb"] < result["metrics"]["size_mb"]


@pytest.mark.usefixtures("example_plugin")
def test_help_lists_what_is_installed(tmp_path):
    lines = output("--help", cwd=tmp_path)[0].splitlines()
    wanted = {
        "algorithm": "small_weights",
        "experiment": "packed",
        "stages": "archive",
        "data": "sst2",
    }
    for group, name in wanted.items():
        assert any(line.startswith(f"{group}:") and name in line for line in lines), lines


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("bert", "id: mine", "bert.yaml would be ignored"),
        ("ours", "id: [unclosed", "cannot be read"),
        ("ours", "id: " + "[" * 2000 + "]" * 2000, "nests deeper than the limit"),
    ],
    ids=["shadowed", "broken", "deep"],
)
def test_own_yaml_that_cannot_be_used_is_refused(tmp_path, name, content, message):
    (own := tmp_path / "mine/model").mkdir(parents=True)
    (own / f"{name}.yaml").write_text(content)
    printed, code = output("--config-dir", "mine", f"model={name}", cwd=tmp_path)
    assert (code, message in printed, "Traceback" in printed) == (1, True, False), printed[-900:]
