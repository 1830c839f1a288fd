"""Each named set, on a small local copy with the configs, splits and columns that the hub's has."""

import io
import shutil
from pathlib import Path

import datasets
import huggingface_hub
import numpy as np
import pytest
import soundfile
import tiny
import yaml
from PIL import Image

from runner import UserError
from runner.data.hub_sets import load_hub_set
from runner.data.media import read_media
from runner.data.text import RowReader, read_text_data
from runner.tasks.audio_classification.reader import CLIPS
from runner.tasks.image_classification.reader import IMAGES

THREE, TWO = ("train", "validation", "test"), ("train", "test")
# By name: its config, its splits, and its columns with the label's last.
SETS = {
    "sst2": ("default", THREE, ["idx", "sentence", "label"]),
    "imdb": ("plain_text", (*TWO, "unsupervised"), ["text", "label"]),
    "ag_news": ("default", TWO, ["text", "label"]),
    "mrpc": ("mrpc", THREE, ["sentence1", "sentence2", "idx", "label"]),
    "imagenet": ("default", THREE, ["image", "label"]),
    "beans": ("default", THREE, ["image_file_path", "image", "labels"]),
    "cifar10": ("plain_text", TWO, ["img", "label"]),
    "speech_commands": ("v0.02", THREE, ["file", "audio", "is_unknown", "speaker_id", "label"]),
}
FEATURES = {
    "image": datasets.Image(),
    "img": datasets.Image(),
    "audio": datasets.Audio(decode=False),
}


def cell(column, split, row):
    content, seed = io.BytesIO(), len(split) * 10 + row
    if column == "audio":
        soundfile.write(content, np.full(800, seed / 200), 16000, format="WAV")
    elif column in FEATURES:
        Image.new("L", (8, 8), seed).save(content, "PNG")
    else:
        return f"{split} {column} {row}"
    return {"bytes": content.getvalue(), "path": None}


def write_copy(folder, name):
    config, splits, (*columns, label) = SETS[name]
    inner = "data" if config == "default" else config
    for split in splits:
        rows = {column: [cell(column, split, row) for row in range(2)] for column in columns}
        table = datasets.Dataset.from_dict(rows | {label: [1, 0]})
        kinds = FEATURES | {label: datasets.ClassLabel(names=["first", "second"])}
        for column in set(table.features) & set(kinds):
            table = table.cast_column(column, kinds[column])
        table.to_parquet(folder / inner / f"{split}-00000-of-00001.parquet")
    files = [{"split": split, "path": f"{inner}/{split}-*"} for split in splits]
    card = {"configs": [{"config_name": config, "data_files": files}]}
    (folder / "README.md").write_text(f"---\n{yaml.safe_dump(card)}---\n")


@pytest.fixture
def read(configure, recorder, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")

    def read(name, *overrides):
        data = configure(f"data={name}", f"data.id={tmp_path / name}", *overrides).data
        if media := set(SETS[name][2]) & set(FEATURES):
            return read_media(CLIPS if "audio" in media else IMAGES, data, 0, recorder)
        return read_text_data(RowReader(data, recorder), 0)

    return read


@pytest.mark.parametrize("name", SETS)
def test_a_named_set_gives_its_splits_and_classes(read, tmp_path, name):
    write_copy(tmp_path / name, name)
    data, split = read(name), "validation" if "validation" in SETS[name][1] else "test"
    assert data.class_names == ["first", "second"]
    assert [row.label for row in data.train] == [row.label for row in data.evaluation] == ["1", "0"]
    assert all(f"({split})" in str(row.place) for row in data.evaluation)
    if name == "mrpc":
        assert data.train[0].texts == ("train sentence1 0", "train sentence2 0")


def test_a_sets_script_is_never_run(read, tmp_path):
    folder = tmp_path / "speech_commands"
    write_copy(folder, "speech_commands")
    (folder / "speech_commands.py").write_text("raise SystemExit('it ran')")
    assert len(read("speech_commands").evaluation) == 2
    for file in folder.rglob("*.parquet"):
        file.unlink()
    with pytest.raises(UserError, match="made by a script"):
        read("speech_commands")


@pytest.mark.parametrize("zipped", [False, True])
def test_a_set_of_audio_files_needs_no_torchcodec(read, tmp_path, zipped):
    root = tmp_path / "speech_commands"
    tiny.write_class_folders(root, tiny.write_clip, counts=(("train", 2), ("validation", 1)))
    expected = sorted(file.read_bytes() for file in root.glob("validation/*/*"))
    for split in ("train", "validation") * zipped:
        shutil.make_archive(root / split, "zip", root / split)
        shutil.rmtree(root / split)
    if zipped:  # `datasets` takes no classes from the folders in an archive
        card = {"configs": [{"config_name": "default", "drop_labels": True}]}
        (root / "README.md").write_text(f"---\n{yaml.safe_dump(card)}---\n")
    data = read("speech_commands", "data.subset=null", "data.label_column=null")
    assert data.class_names == list(tiny.CLASSES) * (not zipped)
    assert sorted(item.read() for item in data.evaluation) == expected


def test_the_cause_of_a_failure_to_build_a_set_is_shown(read, tmp_path):
    tiny.write_csv(tmp_path / "sst2/train.csv", [("a", "b"), ("a", "b", "c", "d")])
    with pytest.raises(UserError, match="Expected 2 fields"):
        read("sst2")


def test_offline_a_revision_gets_its_own_cached_copy_or_none(configure, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    for commit in ("a" * 40, "b" * 40):
        tiny.write_csv(tmp_path / commit[0] / "rows/train.csv", [(commit, "x")])
        built = datasets.load_dataset(str(tmp_path / commit[0] / "rows"))["train"].cache_files
        copy = tmp_path / "cache/someone___rows/default/0.0.0" / commit
        shutil.copytree(Path(built[0]["filename"]).parent, copy)
    (tmp_path / "hub/datasets--someone--rows/snapshots" / ("a" * 40)).mkdir(parents=True)
    (tmp_path / "hub/datasets--someone--rows/refs").mkdir()
    (tmp_path / "hub/datasets--someone--rows/refs/v1").write_text("a" * 40)

    def text_of(revision):
        data = configure("data.id=someone/rows", f"data.revision={revision}").data
        return load_hub_set(data)["train"][0]["text"][0]

    assert list(map(text_of, ["a" * 40, "b" * 40, "v1"])) == ["a", "b", "a"]
    for revision in ("c" * 40, "v2"):
        with pytest.raises(UserError, match=f"no cached copy is of data.revision={revision}"):
            text_of(revision)
