"""Speech jobs on a tiny Whisper."""

import csv
import io
import json
import math
import re

import jiwer
import numpy as np
import openai
import openvino_genai
import pytest
import soundfile
import tiny
import tiny_speech
import torch
import transformers
from kinds import EXACT
from optimum.intel import OVModelForSpeechSeq2Seq
from servers import on_a_thread, open_served
from tiny_speech import RATE

from runner import Predictor, UserError, evaluate, predict
from runner.execution.job_folder import JobFolder
from runner.measure.saturation import ideal_runtime
from runner.planning.plan import make_plan
from runner.report import summary
from runner.runtime.saved_model import SavedModel
from runner.sweep.search.plan import plan_search

SEEDS = range(10, 16)
IN_F32 = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32"}


def transcribed(model, folder, clips, **options):
    processor = transformers.AutoProcessor.from_pretrained(folder)
    texts = []
    for clip in clips:
        tokens = model.generate(
            **processor(clip, sampling_rate=RATE, return_tensors="pt"), **options
        )
        texts.append(processor.batch_decode(tokens, skip_special_tokens=True)[0].strip())
    return texts


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    return tiny_speech.save(tmp_path_factory.mktemp("whisper"))


@pytest.fixture(scope="module")
def own_transcripts(whisper):
    network = transformers.WhisperForConditionalGeneration.from_pretrained(whisper)
    return transcribed(network, whisper, map(tiny_speech.clip, SEEDS))


@pytest.fixture(scope="module")
def clips(tmp_path_factory, own_transcripts):
    """Each reference has another letter case and punctuation, lacks a word, and has a new one."""
    folder = tmp_path_factory.mktemp("clips")
    tiny_speech.write_clips(folder / "train", range(3))
    files = tiny_speech.write_clips(folder / "validation", SEEDS)
    references = [f"{text.partition(' ')[2].upper()}, new!" for text in own_transcripts]
    rows = zip((file.name for file in files), references, strict=True)
    tiny.write_csv(folder / "validation/metadata.csv", rows, ["file_name", "transcription"])
    return folder


@pytest.fixture(scope="module")
def speech(whisper, clips):
    return f"model.id={whisper}", f"data.path={clips}"


@pytest.fixture(scope="module")
def merged(run_job, speech):
    return run_job(*speech, "algorithm=merge_float", EXACT, "benchmark.enabled=true", may_fail=True)


def answers(job, clips):
    files = sorted(clips.glob("validation/*.wav"))
    return [one["prediction"] for one in Predictor.load(job.folder / "model").predict(files)]


def test_the_baseline_writes_what_transformers_does(run_job, speech, clips, own_transcripts):
    job = run_job(*speech, "algorithm=none", "data.label_column=none", EXACT)
    assert answers(job, clips) == own_transcripts
    assert len(set(own_transcripts)) > 3
    assert (job.result.quality_metric["name"], job.metrics["wer"]) == ("wer", 0)


def test_the_rates_are_jiwers_and_the_drop_is_absolute(merged, clips, own_transcripts):
    with (clips / "validation/metadata.csv").open() as file:
        references = [re.sub("[,!]", "", row[1]).lower() for row in csv.reader(file)][1:]
    metrics, found = merged.metrics, answers(merged, clips)
    assert metrics["quality"] == metrics["wer"] == pytest.approx(jiwer.wer(references, found))
    assert metrics["baseline_wer"] == pytest.approx(jiwer.wer(references, own_transcripts))
    assert metrics["wer_to_baseline"] == pytest.approx(jiwer.wer(own_transcripts, found))
    assert metrics["quality_drop"] == pytest.approx(metrics["wer"] - metrics["baseline_wer"])
    assert metrics["quality_drop_low"] <= metrics["quality_drop"] <= metrics["quality_drop_high"]
    assert (metrics["eval_samples"], metrics["speedup"] > 0) == (len(SEEDS), True)
    worse = merged.result.model_copy(
        update={"metrics": metrics | {"wer": 0.3, "baseline_wer": 0.25}}
    )
    assert ["WER", "25.00%", "30.00%", "rise of 5.00 points"] in summary.comparison(worse)


@pytest.mark.parametrize("seconds", [0.5, 7.013, 29.5, 30])
def test_the_graphs_compute_attention_with_each_group_as_one_frame(merged, whisper, seconds):
    """The reference puts copies of each group's middle frame in the whole window."""
    network = transformers.WhisperForConditionalGeneration.from_pretrained(whisper)
    predictor = Predictor.load(merged.folder / "model")
    inputs = predictor.synthetic_inputs(1, int(seconds * RATE), padded=False)
    features = torch.from_numpy(inputs["input_features"])
    sound = int((features != features[..., -1:]).any(1).nonzero()[-1, 1]) + 1
    groups = max(1500 - math.ceil(sound / 2) - 16, 0) // 16
    places = torch.arange(1500)
    places[1500 - 16 * groups :] = places[1500 - 16 * groups :][8::16].repeat_interleave(16)
    assert (groups > 0) == (seconds < 29)
    first = network.model.encoder.layers[0]
    first.register_forward_pre_hook(lambda _, given: (given[0][:, places], *given[1:]))
    with torch.no_grad():
        expected = network(features, decoder_input_ids=torch.tensor(inputs["decoder_input_ids"]))
    saved = SavedModel(merged.folder / "model")
    graphs = {name: ideal_runtime(saved.read(name)) for name in saved.graphs}
    found = predictor.run_graphs(graphs, inputs)["logits"]
    assert found == pytest.approx(expected.logits.numpy(), abs=2e-3)


def test_both_libraries_run_the_folder_unchanged(merged, clips, monkeypatch, capsys):
    folder, expected = merged.folder / "model", answers(merged, clips)
    samples = list(map(tiny_speech.clip, SEEDS))
    model = OVModelForSpeechSeq2Seq.from_pretrained(folder, ov_config=IN_F32)
    assert transcribed(model, folder, samples) == expected
    pipeline = openvino_genai.WhisperPipeline(folder, "CPU", **IN_F32)
    assert [str(pipeline.generate(one.tolist())).strip() for one in samples] == expected

    (code,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.S)
    monkeypatch.chdir(folder)
    capsys.readouterr()
    exec(code, {})
    assert re.fullmatch(r"( ?w\w\w)+\n", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("recipe", "count"),
    [
        ("merge_int8", "FakeQuantize"),
        pytest.param("int8_weights", "u8", marks=pytest.mark.slow),
        pytest.param("int4_awq", "u4", marks=pytest.mark.slow),
    ],
)
def test_both_graphs_are_compressed(run_job, speech, clips, recipe, count):
    job = run_job(*speech, f"algorithm={recipe}", "data.language=German", may_fail=True)
    for graph in SavedModel(job.folder / "model").graphs.values():
        assert f'type="{count}"' in graph.read_text()
    assert job.result.facts.can_saturate is not True
    (answer,) = Predictor.load(job.folder / "model").predict([clips / "train/00.wav"])
    assert answer["language"] == "de"
    assert (
        json.loads((job.folder / "model/generation_config.json").read_bytes())["language"]
        == "<|de|>"
    )


def test_a_folder_is_transcribed_and_scored_again(merged, clips, command, tmp_path):
    folder, output = merged.folder / "model", tmp_path / "out.csv"
    assert command(folder, clips / "validation", "--output", output, main=predict.main)[0] == 0
    with output.open() as file:
        assert [row["prediction"] for row in csv.DictReader(file)] == answers(merged, clips)
    scoring = (folder, f"data.path={clips}", "benchmark.enabled=false")
    status, printed = command(*scoring, main=evaluate.main)
    assert (status, f"{merged.metrics['wer']:.2%}" in printed) == (0, True), printed


def test_openais_client_gets_each_format(merged, clips):
    file, expected = clips / "validation/10.wav", answers(merged, clips)[0]
    with on_a_thread(open_served(merged.folder / "model")) as client:
        api = openai.OpenAI(base_url=f"{client.base_url}/v1", api_key="a", http_client=client)

        def ask(file=file, **options):
            return api.audio.transcriptions.create(model="any", file=file, **options)

        assert ask().text == ask(response_format="text").strip() == expected
        assert client.post("/predict", content=file.read_bytes()).json()["prediction"] == expected
        verbose = ask(response_format="verbose_json", language="de")
        assert (verbose.language, verbose.duration) == ("de", soundfile.info(file).duration)
        assert all(0 <= one.start <= one.end <= verbose.duration for one in verbose.segments)
        assert re.match(r"1\n00:00:\d\d,\d{3} --> ", ask(response_format="srt"))
        assert ask(response_format="vtt").startswith("WEBVTT\n\n1\n00:00:")
        words = {"timestamp_granularities": ["word", "segment"]}
        for mistake in ({"language": "xx"}, {"temperature": 1}, words, {"file": io.BytesIO(b"a")}):
            with pytest.raises(openai.UnprocessableEntityError):
                ask(**mistake)
        for kind in ("application/json", "multipart/form-data", "multipart/form-data; boundary=a"):
            sent = {"content": b"{}", "headers": {"Content-Type": kind}}
            assert client.post("/v1/audio/transcriptions", **sent).status_code == 422


@pytest.mark.parametrize(
    ("row", "text", "code"),
    [
        (0, "and so on " * 30, "transcripts_loop"),
        (-1, "please like and subscribe to us", "text_on_silence"),
        (-1, "Thank you.", None),
    ],
)
def test_a_model_that_breaks_down_must_not_ship(open_model, speech, recorder, row, text, code):
    model = open_model(*speech)
    before = np.array([[f"clip {n} of six", "en"] for n in SEEDS] + [["", "en"]] * 3, "U400")
    after = before.copy()
    after[row, 0] = text
    model.task.comparison_class(model, model, after, before).further_metrics()
    assert recorder.all("warning", "code") == [code] * bool(code)
    assert bool(recorder.reasons_not_to_ship) == bool(code)


def test_a_gate_finer_than_one_clip_is_no_mistake(run_job, whisper, tmp_path):
    files = tiny_speech.write_clips(tmp_path / "test", range(20), seconds=1)
    rows = [(file.name, f"the words of clip {file.stem}") for file in files]
    tiny.write_csv(tmp_path / "test/metadata.csv", rows, ["file_name", "text"])
    data = (f"model.id={whisper}", f"data.path={tmp_path}", "algorithm=none")
    job = run_job(*data, "gate.max_quality_drop=0.01", last_stage="data")
    assert not [warning for warning in job.result.warnings if "is worth" in warning]


def test_chinese_is_scored_by_character(open_model, whisper, tmp_path):
    references, found = ["今天天气很好。", "我 喜欢 你"], ["今天天汽好", "我喜欢你们"]
    files = tiny_speech.write_clips(tmp_path / "test", range(2), seconds=1)
    rows = zip((file.name for file in files), references, strict=True)
    tiny.write_csv(tmp_path / "test/metadata.csv", rows, ["file_name", "sentence"])
    model = open_model(f"model.id={whisper}", f"data.path={tmp_path}")
    logits = np.array([[text, "zh"] for text in (*found, "", "", "")])
    paired = model.task.comparison_class(model, model, logits, logits).predictions(by_labels=True)
    metric = model.task.quality_metrics[0]
    expected = jiwer.cer(["今天天气很好", "我喜欢你"], found)
    assert (metric.name, metric(paired.model, paired.labels)) == ("cer", pytest.approx(expected))


def test_a_search_plans_the_merging_and_a_later_job_keeps_the_model(configure, speech, merged):
    config = configure("model=custom", *speech)
    plan, gate = plan_search(config)
    assert (plan.presets[:2], gate) == (
        ["quantization", "merge_int8"],
        ["gate.max_quality_drop=0.01"],
    )
    earlier = JobFolder(merged.folder, make_plan(config))
    earlier._earlier = {"model"}
    assert earlier.has_model


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["algorithm=refit_int8"], "set algorithm to one of"),
        (["backend=onnx"], "Say backend=openvino"),
        (["algorithm.max_drop=0.01"], "one graph"),
        (["algorithm=merge_int8", "algorithm.token_reduction=0.2"], "in place of token_merging"),
        (["data.language=Klingon"], "knows no language"),
        (["data.max_length=100"], "does not apply"),
    ],
)
def test_a_mistake_is_refused_before_any_work(run_job, speech, overrides, message):
    with pytest.raises(UserError, match=message):
        run_job(*speech, *overrides, last_stage="data")
