import io
import shutil

import datasets
import numpy as np
import pyarrow.parquet
import pytest
import soundfile
import tiny
import torch
import transformers
from PIL import Image

from runner import UserError
from runner.data.label_mapping import map_labels
from runner.data.media import Item, read_media
from runner.plugins import UNLABELLED
from runner.tasks.audio_classification.reader import count_samples, decode_clip
from runner.tasks.image_classification.reader import IMAGES, decode_image


def item(write):
    content = io.BytesIO()
    write(content)
    return Item("here", None, content.getvalue)


@pytest.fixture
def pictures(pictures_folder, tmp_path):
    return shutil.copytree(pictures_folder, tmp_path / "pictures")


@pytest.fixture
def open_pictures(open_model, family_job):
    return lambda path, *more: open_model(*family_job("vit"), f"data.path={path}", *more)


@pytest.mark.parametrize(
    ("mode", "colour", "form", "expected"),
    [
        ("L", 80, "PNG", (80, 80, 80)),
        ("I;16", 80 * 256, "PNG", (80, 80, 80)),
        ("CMYK", (0, 255, 255, 0), "TIFF", (255, 0, 0)),
        ("RGBA", (0, 0, 0, 0), "PNG", (255, 255, 255)),
    ],
)
def test_an_image_becomes_rgb_as_it_looks(mode, colour, form, expected):
    image = Image.new(mode, (4, 4), colour)
    assert decode_image(item(lambda file: image.save(file, form))).getpixel((1, 1)) == expected


def test_a_rotated_photograph_is_set_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    photograph = item(lambda file: Image.new("RGB", (8, 4)).save(file, "JPEG", exif=exif))
    assert decode_image(photograph).size == (4, 8)


@pytest.mark.parametrize(("rate", "form"), [(8000, "WAV"), (44100, "FLAC"), (16000, "WAV")])
def test_a_clip_is_mixed_to_mono_and_resampled(rate, form):
    def tone(at):
        return np.sin(2 * np.pi * 440 * np.arange(at // 2) / at)

    stereo = np.stack([0.8 * tone(rate), 0.2 * tone(rate)], axis=1)
    clip = item(lambda file: soundfile.write(file, stereo, rate, format=form))
    found = decode_clip(clip, 16000)
    assert len(found) == count_samples(clip, 16000) == 8000
    np.testing.assert_allclose(found[100:-100], 0.5 * tone(16000)[100:-100], atol=0.005)


def test_class_folders_with_litter_loose_files_and_a_leak(open_pictures, pictures, recorder):
    positive = pictures / "train/positive"
    (positive / "0.png").rename(positive / "café 0.PNG")
    (positive / "1.png").rename(pictures / "train/loose.png")
    shutil.copy(pictures / "validation/positive/0.png", positive / "leak.png")
    (positive / "notes.txt").touch()
    (positive / "again").symlink_to(positive)
    (pictures / "__MACOSX").mkdir()
    (positive / "._2.png").touch()
    opened = open_pictures(pictures)
    assert sorted(row.label for row in opened.train_examples) == [UNLABELLED] + [0] * 16 + [1] * 15
    assert "leak.png" in recorder.warnings
    assert "notes.txt" in recorder.warnings


def test_one_folder_of_classes_is_split_by_seed(open_pictures, pictures):
    opened = open_pictures(pictures / "train", "data.eval_fraction=0.25")
    assert sorted(row.label for row in opened.eval_examples) == [0] * 4 + [1] * 4
    assert len({row.features[0] for row in [*opened.train_examples, *opened.eval_examples]}) == 32


def test_a_changed_file_is_another_example(open_pictures, pictures):
    before = open_pictures(pictures).eval_examples
    tiny.write_picture(pictures / "validation/negative/0", 0, np.random.default_rng(9))
    after = open_pictures(pictures).eval_examples
    assert sum(one != other for one, other in zip(before, after, strict=True)) == 1


@pytest.mark.parametrize(("family", "name"), [("vit", "bad.jpg"), ("wav2vec2", "bad.wav")])
def test_a_corrupt_file_is_named(open_model, family_job, tmp_path, family, name):
    model, data = family_job(family)
    folder = shutil.copytree(data.partition("=")[2], tmp_path / "data")
    (folder / "train/negative" / name).write_text("<html>")
    with pytest.raises(UserError, match=f"Cannot read the .*{name}"):
        _ = open_model(model, f"data.path={folder}").train_examples
    with pytest.raises(UserError, match="no bundled sample"):
        open_model(model)


@pytest.mark.parametrize(("family", "feature"), [("vit", "Image"), ("wav2vec2", "Audio")])
def test_a_hub_set_gives_what_its_files_would(open_model, family_job, tmp_path, family, feature):
    model, data = family_job(family)
    folder = tmp_path.joinpath(data.partition("=")[2])
    features = datasets.Features(
        file=getattr(datasets, feature)(), label=datasets.ClassLabel(names=["positive", "negative"])
    )
    (tmp_path / "data").mkdir()
    for split in ("train", "validation"):
        rows = [
            {"file": {"bytes": file.read_bytes()}, "label": int(file.parent.name == "negative")}
            for file in sorted(folder.glob(f"{split}/*/*"))
        ]
        table = pyarrow.Table.from_pylist(rows, features.arrow_schema)
        pyarrow.parquet.write_table(table, tmp_path / f"data/{split}-00000-of-00001.parquet")
    local, hub = open_model(model, data), open_model(model, f"data.id={tmp_path}")
    assert (hub.train_examples, hub.eval_examples) == (local.train_examples, local.eval_examples)
    np.testing.assert_equal(
        *(opened.predictor.collate(opened.eval_examples[:3]) for opened in (local, hub))
    )


def test_wordnet_ids_map_to_imagenets_indices_whichever_are_present():
    mapping = map_labels(["n15075141", "n01443537"], [f"LABEL_{n}" for n in range(1000)], None)
    assert mapping.indices == {"n01443537": 1, "n15075141": 999}  # goldfish, toilet tissue


def test_a_speech_recogniser_gets_a_head_and_learns_the_clips(run_job, clips_folder, tmp_path):
    torch.manual_seed(0)
    shape = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "initializer_range": 0.1}
    model = tiny.save(transformers.Wav2Vec2ForCTC(tiny.config("wav2vec2", **shape)), tmp_path)
    job = (f"model.id={model}", f"data.path={clips_folder}", "finetune.batch_size=8")
    metrics = run_job(*job, "algorithm=jpqd", "benchmark.sequence_length=8000").metrics
    assert min(metrics["baseline_accuracy"], metrics["accuracy"]) > 0.9
    assert metrics["num_int8_layers"] > 0


@pytest.mark.parametrize(
    ("folders", "labels", "scored"),
    [
        (["training_set/cat", "training_set/dog", "test_set/cat"], {"cat", "dog"}, 5),
        (["seg_train/seg_train/cat", "seg_test/seg_test/cat"], {"cat"}, 5),
        (["Mes photos/cat", "Mes photos/cafe\u0301"], {"cat", "caf\u00e9"}, 2),
        (["bus", "car", "train"], {"bus", "car", "train"}, 3),
    ],
)
def test_splits_are_told_from_classes(configure, recorder, tmp_path, folders, labels, scored):
    for folder in folders:
        (tmp_path / folder / "@eaDir").mkdir(parents=True)
        for name in ("0.JPG", "1.jpg", "2 é.PNG", "3.png", "4.png", "@eaDir/0.jpg", "._0.JPG"):
            (tmp_path / folder / name).touch()
    media = read_media(IMAGES, configure(f"data.path={tmp_path}").data, 0, recorder)
    assert {item.label for item in media.train + media.evaluation} == labels
    assert (len(media.train), len(media.evaluation)) == (5 * len(folders) - scored, scored)
