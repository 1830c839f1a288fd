"""Each named set, on a small local copy with the configs, splits and columns that the hub's has."""

import io

import datasets
import numpy as np
import pytest
import soundfile
import yaml
from PIL import Image

from runner import UserError
from runner.data.audio import CLIPS
from runner.data.images import IMAGES
from runner.data.media import read_media
from runner.data.text import read_text_data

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

    def read(name):
        data = configure(f"data={name}", f"data.id={tmp_path / name}").data
        if media := set(SETS[name][2]) & set(FEATURES):
            return read_media(CLIPS if "audio" in media else IMAGES, data, 0, recorder)
        return read_text_data(data, 0, recorder)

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
