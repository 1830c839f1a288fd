"""Remote code, secrets, and inputs past their limits."""

import io
import json
import shutil

import numpy as np
import pytest
import soundfile
from PIL import Image
from processes import results

from runner import UserError
from runner.algorithms.nncf_config.document import read_document
from runner.core import limits
from runner.core.redact import redact
from runner.data.media import Item
from runner.planning.compose import compose_values
from runner.tasks.audio_classification.reader import count_samples
from runner.tasks.image_classification.reader import check_image

HUB_TOKEN = "hf_" + "aB3" * 11


def test_a_checkpoints_own_code_runs_only_when_asked_for(
    open_model, classifier_folder, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    folder, mark = shutil.copytree(classifier_folder, tmp_path / "model"), tmp_path / "ran"
    (folder / "own.py").write_text(
        f"import pathlib, transformers\npathlib.Path({str(mark)!r}).touch()\n"
        "class Own(transformers.BertConfig):\n    model_type = 'own'\n"
    )
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "own", "auto_map": {"AutoConfig": "own.Own"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=r"model\.trust_remote_code=true"):
        open_model(f"model.id={folder}")
    assert not mark.exists()
    open_model(f"model.id={folder}", "model.trust_remote_code=true")
    assert mark.exists()


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("postgresql://ann:p@ss@db/x", "postgresql://ann:***@db/x"),
        ("see https://abc123@host/x", "see https://***@host/x"),
        ("http://host/?a=1&access_token=abc&b=2", "http://host/?a=1&access_token=***&b=2"),
        (f"denied for {HUB_TOKEN}.", "denied for hf_***."),
        ("+algorithm.mine.api_key=a b", "+algorithm.mine.api_key=***"),
        ({"mine": [{"db_password": "x"}]}, {"mine": [{"db_password": "***"}]}),
    ],
)
def test_a_secret_is_hidden(given, shown):
    assert redact(given) == shown


def test_what_only_looks_like_a_secret_stays():
    innocent = ["similarity.new_tokens=8", {"pad_token": "<pad>", "label_map": {"token": "word"}}]
    assert redact(innocent) == innocent


def test_no_secret_reaches_the_console_or_any_file(
    command, classifier_folder, tmp_path, monkeypatch
):
    monkeypatch.setenv("HF_TOKEN", "from-the-environment")
    names = f"model.name={HUB_TOKEN},from-the-environment"
    printed = command("-m", "algorithm=none", names, "+model.password=open-sesame")[1]
    assert [job["status"] for job in results(tmp_path)] == ["failed", "failed"]
    code, more = command(
        *(
            f"model.id={classifier_folder}",
            "algorithm=none",
            "data.max_eval=4",
            "benchmark.enabled=false",
        ),
        *(f"model.name={HUB_TOKEN}", "model.revision='https://ann:open-sesame@host'"),
    )
    assert code == 0, more
    printed += more
    stored = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    assert any(file.name == "multirun.yaml" for file in stored)
    for secret in (HUB_TOKEN, "from-the-environment", "open-sesame"):
        assert secret not in printed
        assert [file for file, content in stored.items() if secret.encode() in content] == []


def picture(size):
    Image.new("1", size).save(content := io.BytesIO(), "PNG")
    return Item("big.png", None, content.getvalue)


@pytest.mark.parametrize("size", [(20_000, 12_501), (1, 201)])
def test_an_image_past_the_limits_is_refused_from_its_header(size):
    with pytest.raises(UserError, match=rf"big\.png is {size[0]} x {size[1]}"):
        check_image(picture(size))


def test_a_200_megapixel_photograph_is_within_them():
    assert check_image(picture((16_320, 12_240))) is None


def test_a_clip_past_the_limit_is_refused():
    def clip(seconds):
        soundfile.write(content := io.BytesIO(), np.zeros(100 * seconds), 100, format="WAV")
        return Item("long.wav", None, content.getvalue)

    assert count_samples(clip(limits.CLIP_SECONDS), 100) == 100 * limits.CLIP_SECONDS
    with pytest.raises(UserError, match=r"long\.wav lasts 601 seconds"):
        count_samples(clip(limits.CLIP_SECONDS + 1), 100)


def test_a_config_past_the_limit_is_refused(tmp_path):
    deep = "[" * 5000 + "]" * 5000
    (file := tmp_path / "nncf.json").write_text(f'{{"note": "{deep}", /* {deep} */ "a": [[1]]}}')
    assert read_document(file).take("a") == [[1]]
    file.write_text(deep)
    with pytest.raises(UserError, match=r"nncf\.json nests deeper than the limit of 32"):
        read_document(file)
    with pytest.raises(UserError, match="nests deeper than the limit of 32"):
        compose_values([f"stages={deep}"])
