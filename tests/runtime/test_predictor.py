import json
import shutil

import numpy as np
import pandas as pd
import pytest
import scipy
import tiny
import torch
import transformers
from kinds import KINDS, assert_same_answers, predict_without_torch, requests_for
from PIL import Image
from safetensors.torch import save_file

from runner import Predictor, UserError, predict
from runner.checkpoints.arrays import read_arrays
from runner.plugins import Task
from runner.runtime.file_tokenizer import INPUT_NAMES, FileTokenizer
from runner.runtime.saved_model import SavedModel
from runner.tasks.audio_classification.file_extractor import FileExtractor
from runner.tasks.audio_classification.reader import resampled
from runner.tasks.image_classification.file_processor import PLAIN_PROCESSORS, FileProcessor
from runner.tasks.text_embedding.pooling_weights import ACTIVATIONS

ENCODERS = [kind for kind in KINDS if kind != "llama"]


def test_each_task_predicts_without_torch_what_its_job_did(delivered, tmp_path):
    asked = []
    for kind in ENCODERS:
        model, _, overrides = delivered(kind)
        rows, table = requests_for(kind, overrides, tmp_path)
        predict.main([str(model), str(table), "-o", str(tmp_path / f"{kind}.jsonl")])
        asked.append((model, rows))
    for kind, found in zip(ENCODERS, predict_without_torch(asked), strict=True):
        assert_same_answers(kind, found, tmp_path / f"{kind}.jsonl")


def test_a_limit_on_the_instruction_set_leaves_a_model_that_runs(delivered, monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    ((answer,),) = predict_without_torch([(delivered("classifier")[0], ["good great"])])
    assert answer["prediction"] == "Happy"


def test_a_language_model_answers_a_prompt(delivered):
    (answer,) = Predictor.load(delivered("llama")[0]).predict(["the nouna"])
    assert answer["prediction"].startswith("verba thinga .")


def test_rows_may_be_texts_tuples_dicts_or_a_data_frame(delivered):
    predictor = Predictor.load(delivered("ratings")[0])
    texts = ["good great", "bad"]
    expected = predictor.predict(texts)
    assert expected[0] != expected[1]
    assert predictor.predict((text,) for text in texts) == expected
    assert predictor.predict([{"id": "a", "Text": text} for text in texts]) == expected
    assert predictor.predict(pd.DataFrame({"review": texts})) == expected
    assert predictor.predict(pd.Series(texts)) == expected
    assert predictor.predict([]) == []

    reader = Predictor.load(delivered("reader")[0])
    by_name = reader.predict([{"context": "a good wordaa", "question": "bad?"}])
    assert by_name == reader.predict([("bad?", "a good wordaa")])

    tagger = Predictor.load(delivered("tagger")[0])
    assert len(tagger.predict([["a", "good", "superb"]])[0]["prediction"]) == 3


def test_an_image_may_be_a_path_bytes_or_in_memory(delivered, pictures_folder):
    file = min(pictures_folder.glob("validation/*/*"))
    rows = [file, str(file), file.read_bytes(), {"path": file}, Image.open(file)]
    first, *others = Predictor.load(delivered("resnet")[0]).predict(rows)
    assert others == [pytest.approx(first, abs=1e-6)] * 4


@pytest.mark.parametrize(
    ("kind", "rows", "message"),
    [
        ("ratings", "good", "takes a list of rows"),
        ("ratings", [("good", "bad")], "should be one text"),
        ("ratings", [None], "should be one text"),
        ("ratings", [{"title": "good", "body": "bad"}], "a dict with text"),
        ("reranker", ["good"], "should be two texts"),
        ("embedder", [("good", "bad")], "role is"),
        ("tagger", [7], "a list of words"),
        ("resnet", ["absent.png"], "is not a file"),
    ],
)
def test_a_row_of_the_wrong_kind_is_refused(delivered, kind, rows, message):
    with pytest.raises(UserError, match=message):
        Predictor.load(delivered(kind)[0]).predict(rows)


def test_a_saved_model_names_its_graphs_and_counts_them_all(delivered, tmp_path):
    folder = shutil.copytree(delivered("ratings")[0], tmp_path / "model")
    size = SavedModel(folder).size_mb
    for suffix in (".xml", ".bin"):
        shutil.copy(folder / f"openvino_model{suffix}", folder / f"openvino_encoder_model{suffix}")
        (folder / f"openvino_model{suffix}").rename(folder / f"openvino_decoder_model{suffix}")
    saved = SavedModel.find(folder)
    assert list(saved.graphs) == ["decoder", "encoder"]
    assert saved.size_mb == pytest.approx(2 * size)
    with pytest.raises(UserError, match=r"no graph named model.*decoder, encoder"):
        Predictor.load(folder)


def test_a_task_has_at_most_30_public_members():
    members = {*dir(Task), *Task.__annotations__}
    assert len([name for name in members if not name.startswith("_")]) <= 30


@pytest.mark.parametrize(("name", "inputs"), INPUT_NAMES.items())
def test_each_listed_tokenizer_class_gives_the_listed_inputs(name, inputs):
    assert set(getattr(transformers, name).model_input_names) == set(inputs)


@pytest.mark.parametrize("side", ["left", "right"])
def test_the_file_tokenizer_gives_what_transformers_does(
    open_model, classifier_folder, tmp_path, side
):
    predictor = open_model("data.max_length=12").predictor
    predictor.tokenizer.truncation_side = predictor.tokenizer.init_kwargs["truncation_side"] = side
    predictor.save(tmp_path)
    ours, theirs = FileTokenizer(tmp_path), transformers.AutoTokenizer.from_pretrained(tmp_path)
    texts = [text for text, _ in tiny.reviews(6, seed=0)] + ["", "É [SEP] good"]
    for columns in ([texts], [texts, texts[::-1]], [texts[0]], [texts[0], texts[1]]):
        for truncation in (True, False):
            options = {"truncation": truncation, "return_offsets_mapping": True}
            assert json.dumps(ours(*columns, **options), sort_keys=True) == json.dumps(
                dict(theirs(*columns, **options)), sort_keys=True
            )


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in PLAIN_PROCESSORS),
        ("ConvNextImageProcessor", {"size": {"shortest_edge": 45}, "crop_pct": 0.95}),
        (
            "BitImageProcessor",
            {"size": {"shortest_edge": 20}, "crop_size": {"height": 33, "width": 16}},
        ),
        ("ViTImageProcessor", {"size": {"height": 31, "width": 64}, "do_normalize": False}),
    ],
)
def test_the_file_processor_gives_what_transformers_does(tmp_path, name, settings):
    theirs = getattr(transformers, name)(**settings)
    theirs.save_pretrained(tmp_path)
    assert FileProcessor.can_read(tmp_path)
    for shape in [(301, 500, 3), (64, 23, 3)]:
        images = [Image.fromarray(np.random.default_rng(0).integers(0, 256, shape, np.uint8))]
        found = FileProcessor(tmp_path)(images, "np")["pixel_values"]
        np.testing.assert_allclose(
            found, theirs(images, return_tensors="np")["pixel_values"], atol=1e-5
        )


@pytest.mark.parametrize("normalises", [True, False])
def test_the_file_extractor_gives_what_transformers_does(tmp_path, normalises):
    theirs = transformers.Wav2Vec2FeatureExtractor(do_normalize=normalises)
    theirs.save_pretrained(tmp_path)
    clip = np.random.default_rng(0).normal(0.2, 0.1, 900).astype(np.float32)
    found = FileExtractor(tmp_path)(clip, 16000)["input_values"]
    np.testing.assert_array_equal(found, theirs(clip, sampling_rate=16000)["input_values"])


@pytest.mark.parametrize("own_rate", [8000, 11025, 44100, 48000])
@pytest.mark.parametrize("length", [1, 7, 3001])
def test_a_clip_is_resampled_as_scipy_does(own_rate, length):
    clip = np.random.default_rng(0).uniform(-1, 1, length).astype(np.float32)
    expected = scipy.signal.resample_poly(clip, 16000, own_rate)
    np.testing.assert_allclose(resampled(clip, 16000, own_rate), expected, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("form", ["safetensors", "zip", "legacy"])
def test_weights_are_read_as_torch_reads_them(tmp_path, dtype, form):
    whole = torch.randn(5, 4).to(dtype)
    state = torch.nn.Linear(3, 2).to(dtype).state_dict()
    state["part"] = whole[1:].T
    file = tmp_path / ("a.safetensors" if form == "safetensors" else "a.bin")
    if form == "safetensors":
        save_file({name: tensor.contiguous() for name, tensor in state.items()}, file)
    else:
        torch.save(state, file, _use_new_zipfile_serialization=form == "zip")
    np.testing.assert_equal(
        read_arrays(file), {name: one.float().numpy() for name, one in state.items()}
    )


def test_a_file_of_weights_cannot_run_code(tmp_path):
    class Harmful:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"weight": Harmful()}, tmp_path / "a.bin")
    with pytest.raises(Exception, match="not just float tensors"):
        read_arrays(tmp_path / "a.bin")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_a_dense_modules_activation_is_torchs_own(name):
    values = torch.linspace(-30, 30, 241)
    expected = getattr(torch.nn, name)()(values)
    torch.testing.assert_close(ACTIVATIONS[name](values), expected)
    np.testing.assert_allclose(ACTIVATIONS[name](values.numpy()), expected, atol=1e-5)
