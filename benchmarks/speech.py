"""The published benchmark of Whisper, timed and scored in the libraries that run it."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jiwer
import numpy as np
import openvino_genai
import pandas as pd
import soundfile
import transformers
from optimum.intel import OVModelForSpeechSeq2Seq
from published import UNTIMED
from workspace import DATA, Figures, Workspace

from runner import Predictor, Result

CHECKPOINT, CLIPS = "openai/whisper-base", DATA / "librispeech"
RATE, SHORT_SECONDS = 16_000, 10
TIMED_CLIPS, ROUNDS = 12, 3
Transcribe = Callable[[np.ndarray], str]


def measure(work: Workspace) -> Figures:
    job = ("model=whisper", f"data.path={CLIPS}")
    models = {
        "merged": work.job("merged", *job, "algorithm=merge_int8"),
        "int8": work.job("int8", *job, "algorithm=quantization", UNTIMED),
    }
    for name in models:
        metrics = Result.load(work.folder / name).metrics
        models[name]["wer_to_baseline"] = round(metrics["wer_to_baseline"], 5)
    work.peer("peer", "whisper_int8.py", CHECKPOINT, CLIPS / "train")
    size = sum(file.stat().st_size for file in work.model("peer").glob("*_model.*")) / 1e6
    models["peer"] = {"size_mb": round(size, 1)}

    table = pd.read_csv(CLIPS / "validation/metadata.csv")
    files = [CLIPS / "validation" / name for name in table["file_name"]]
    clips = [soundfile.read(file, dtype="float32")[0] for file in files]
    references = list(table["transcription"])
    in_optimum = {
        name: OVModelForSpeechSeq2Seq.from_pretrained(work.model(name)) for name in models
    }
    for name, model in in_optimum.items():
        models[name]["wer_in_optimum"] = _wer(references, list(map(_generating(model), clips)))
    ours = [one["prediction"] for one in Predictor.load(work.model("merged")).predict(files)]

    short = sorted((clip for clip in clips if len(clip) <= SHORT_SECONDS * RATE), key=len)
    timed = [short[int((n + 0.5) * len(short) / TIMED_CLIPS)] for n in range(TIMED_CLIPS)]
    workloads = {
        "optimum": {name: _generating(model) for name, model in in_optimum.items()},
        "optimum_english": {
            name: _generating(one, language="en") for name, one in in_optimum.items()
        },
        "genai": {name: _in_genai(work.model(name)) for name in ("merged", "int8")},
    }
    for title, runs in workloads.items():
        for name, timing in _compare(runs, timed).items():
            models[name][title] = timing
    return {
        "models": models,
        "mean_seconds": round(statistics.fmean(map(len, timed)) / RATE, 1),
        "jiwer": _wer(references, ours),
        "same_as_transformers": _same_as_transformers(work, files, clips),
    }


def _generating(model: Any, **options: Any) -> Transcribe:
    processor = transformers.AutoProcessor.from_pretrained(CHECKPOINT)

    def transcribe(clip: np.ndarray) -> str:
        inputs = processor(clip, sampling_rate=RATE, return_tensors="pt")
        tokens = model.generate(**inputs, **options)
        return str(processor.batch_decode(tokens, skip_special_tokens=True)[0].strip())

    return transcribe


def _in_genai(folder: Path) -> Transcribe:
    pipeline = openvino_genai.WhisperPipeline(folder, "CPU")
    return lambda clip: str(pipeline.generate(clip.tolist()))


def _wer(references: Sequence[str], found: Sequence[str]) -> float:
    normalise = transformers.AutoTokenizer.from_pretrained(CHECKPOINT).normalize
    return round(jiwer.wer(list(map(normalise, references)), list(map(normalise, found))), 5)


def _same_as_transformers(work: Workspace, files: list[Path], clips: list[np.ndarray]) -> int:
    one_clip = ("data.max_eval=1", "algorithm=none", UNTIMED)
    work.job("float", "model=whisper", f"data.path={CLIPS}", *one_clip)
    ours = Predictor.load(work.model("float"), precision="f32").predict(files)
    theirs = _generating(transformers.AutoModelForSpeechSeq2Seq.from_pretrained(CHECKPOINT))
    return sum(one["prediction"] == theirs(clip) for one, clip in zip(ours, clips, strict=True))


def _compare(runs: Mapping[str, Transcribe], clips: Sequence[np.ndarray]) -> dict[str, Figures]:
    """The models take turns on each clip. The first round is a warm-up."""
    seconds = np.zeros((1 + ROUNDS, len(runs)))
    for number in range(1 + ROUNDS):
        for clip in clips:
            for place, transcribe in enumerate(runs.values()):
                start = time.perf_counter()
                transcribe(clip)
                seconds[number, place] += time.perf_counter() - start
    ratios = seconds[1:, [list(runs).index("int8")]] / seconds[1:]
    return {
        name: {
            "ms": round(1000 * float(np.median(seconds[1:, place])) / len(clips), 1),
            "speedup": round(float(np.median(ratios[:, place])), 3),
            "least": round(float(ratios[:, place].min()), 3),
            "most": round(float(ratios[:, place].max()), 3),
        }
        for place, name in enumerate(runs)
    }
