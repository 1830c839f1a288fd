"""Gives a clip its transcript."""

import shutil
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from runner.checkpoints.pretrained import load_preprocessor
from runner.config import DataConfig, RuntimeConfig
from runner.core.errors import UnsupportedError, UserError
from runner.core.events import Reporter
from runner.data.media import Item
from runner.data.requests import Requests, file_requests
from runner.plugins import Checkpoint, Decoder, Example, Inputs, Outputs
from runner.runtime.predictor import Answer, OpenGraph, Predictor, PredictorOptions, Serving
from runner.runtime.rows import file_of
from runner.runtime.saved_model import SavedModel
from runner.tasks.audio_classification.reader import CLIPS, count_samples, decode_clip
from runner.tasks.speech_recognition.decoding import NO_LANGUAGE, Decoding

if TYPE_CHECKING:
    from runner.tasks.speech_recognition.pipeline import Pipeline

RATE = 16_000
SPELLINGS_FILE = "normalizer.json"  # British spellings, for the English normaliser
MOST_CALIBRATED_TOKENS = 96
PROMPT_BYTES = 600  # of its end. A longer prompt would leave the transcript no room
REQUIREMENTS = ("openvino-genai", "openvino-tokenizers", "python-multipart", "soundfile")


@dataclass(frozen=True)
class Clip:
    file: Item
    language: str | None = None  # as a token. None: the model's own choice
    prompt: str | None = None
    timestamps: bool = False


class Transcriber(Predictor):
    """Its `logits` have a row's transcript, and then the code of its language."""

    export_task = "automatic-speech-recognition"
    graphs: ClassVar = {"encoder": "model.encoder", "decoder": ""}
    columns = ("prediction", "language")
    length_unit = "samples"
    probe_lengths = (RATE // 2, 3 * RATE)
    batch_size = throughput_batch_size = 1
    timed_rows, rows_at_once = 16, 4
    serving = Serving(
        "binary", {"text": "Hello."}, REQUIREMENTS, {"text": "prediction"}, "transcriber"
    )

    def __init__(self, checkpoint: Checkpoint, options: PredictorOptions) -> None:
        super().__init__(checkpoint, options)
        self.decoding = Decoding(checkpoint, options.language)

    @classmethod
    def open(
        cls, saved: SavedModel, settings: RuntimeConfig, open_graph: OpenGraph | None = None
    ) -> "Pipeline":
        from runner.tasks.speech_recognition.pipeline import Pipeline

        for name in set(cls.graphs) - set(saved.graphs):
            raise UserError(f"{saved.folder} has no {name}. Copy the model's whole folder.")
        return Pipeline(saved.folder, settings)

    def read_row(self, row: Any) -> Clip:
        """A dict may have `language`, `prompt` and `timestamps` beside the file."""
        if not isinstance(row, Mapping):
            return Clip(file_of(row))
        options = {name: row.get(name) or None for name in ("language", "prompt")}
        if not all(isinstance(value, str | None) for value in options.values()):
            raise UserError("A row's language and prompt must be texts.")
        language = self.decoding.token_of(options["language"])
        prompt = (options["prompt"] or "").encode(errors="ignore")[-PROMPT_BYTES:]
        return Clip(
            file_of(row),
            language,
            prompt.decode(errors="ignore") or None,
            bool(row.get("timestamps")),
        )

    def read_requests(self, path: Path, data: DataConfig) -> Requests:
        return file_requests(path, data, CLIPS)

    def answer(self, engine: Any, rows: Sequence[Clip], batch_size: int) -> Iterator[Answer]:
        for clip in rows:
            samples = decode_clip(clip.file, RATE)
            seconds = len(samples) / RATE
            found = engine.transcribe(
                samples,
                seconds,
                language=clip.language or self.decoding.language,
                task=self.decoding.task if self.decoding.is_multilingual else None,
                initial_prompt=clip.prompt,
                return_timestamps=clip.timestamps,
            )
            language = found.language if self.decoding.is_multilingual else "en"
            answer = {"prediction": found.text, "language": language, "duration": seconds}
            yield answer | ({"segments": found.segments} if clip.timestamps else {})

    def encode(self, rows: Sequence[Clip]) -> list[Example]:
        """A clip is decoded only when it is needed, so its digest stands for its features."""
        choices = [self.decoding.language, self.decoding.task]
        return [
            Example([clip.file.digest, choices], count_samples(clip.file, RATE), source=clip)
            for clip in rows
        ]

    def logits(
        self,
        engine: Any,
        examples: Sequence[Example],
        batch_size: int,
        progress: tuple[Reporter, str] | None = None,
    ) -> np.ndarray:
        clips = [example.source for example in examples]
        tracked: Any = progress[0].track(progress[1], clips) if progress else clips
        answers = self.answer(engine, tracked, batch_size)
        return np.array([[answer[name] for name in self.columns] for answer in answers])

    def collate(self, examples: Sequence[Example]) -> Inputs:
        return self._inputs([decode_clip(example.source.file, RATE) for example in examples])

    def synthetic_inputs(self, batch_size: int, length: int, *, padded: bool) -> Inputs:
        noise = np.random.default_rng([batch_size, length]).normal(0, 0.1, (batch_size, length))
        return self._inputs(list((noise * np.sin(np.arange(length) / 500)).astype(np.float32)))

    def _inputs(self, clips: Sequence[np.ndarray]) -> Inputs:
        """The graphs take a clip's first window, and the pipeline takes its samples."""
        lengths, language = np.array(list(map(len, clips))), self.decoding.language_id
        features = self._extractor(clips, sampling_rate=RATE)["input_features"]
        return {
            "input_features": np.array(features, np.float32),
            "decoder_input_ids": np.array([self.decoding.prompt(language)] * len(clips)),
            "_samples": np.stack([np.pad(one, (0, lengths.max() - len(one))) for one in clips]),
            "_lengths": lengths,
            "_language": np.full(len(clips), language),
        }

    @cached_property
    def _extractor(self) -> Any:
        return load_preprocessor(self.checkpoint, "AutoFeatureExtractor")

    def run_graphs(self, graphs: Mapping[str, Decoder], inputs: Inputs) -> Outputs:
        decoder, states = graphs["decoder"], _encoded(graphs["encoder"], inputs)
        return decoder.infer(decoder.adapt({"input_ids": inputs["decoder_input_ids"]} | states))

    def calibration_inputs(self, graphs: Mapping[str, Decoder], batch: Inputs) -> Inputs:
        """The decoder gets its own greedy transcripts, about half of them with timestamps."""
        decoder, decoding = graphs["decoder"], self.decoding
        states = _encoded(graphs["encoder"], batch)
        languages = batch["_language"].tolist()
        if decoding.is_multilingual and NO_LANGUAGE in languages:
            start = {"input_ids": batch["decoder_input_ids"][:, :1]}
            logits = decoder.infer(decoder.adapt(start | states))["logits"][:, -1]
            languages = list(map(decoding.likeliest_language, logits))
        timestamps = zlib.crc32(batch["_samples"].tobytes()) % 2 == 1
        tokens = np.array([decoding.prompt(one, timestamps=timestamps) for one in languages])
        outputs = decoder.infer(decoder.adapt({"input_ids": tokens} | states))
        for _ in range(min(MOST_CALIBRATED_TOKENS, self._most_tokens - tokens.shape[1] - 1)):
            latest = outputs["logits"][:, -1:].argmax(-1)
            if np.isin(latest, decoding.end).any():
                break
            tokens = np.hstack([tokens, latest])
            outputs = decoder.extend({"input_ids": latest} | states)
        return {"input_features": batch["input_features"], "input_ids": tokens} | states

    @property
    def _most_tokens(self) -> int:
        return int(self.checkpoint.config["max_target_positions"])

    def save(self, folder: Path) -> None:
        from runner.tasks.text_generation.converted_tokenizer import convert_tokenizer

        tokenizer = load_preprocessor(self.checkpoint, "AutoTokenizer")
        tokenizer.save_pretrained(folder)
        self._extractor.save_pretrained(folder)
        self.decoding.save(folder)
        if (spellings := self.checkpoint.folder / SPELLINGS_FILE).exists():
            shutil.copyfile(spellings, folder / SPELLINGS_FILE)
        if problem := convert_tokenizer(tokenizer, folder, []):
            raise UnsupportedError(f"{problem} Give a checkpoint with Whisper's own tokenizer.")


def _encoded(encoder: Decoder, inputs: Inputs) -> Inputs:
    return {"encoder_hidden_states": encoder.infer(encoder.adapt(inputs))["last_hidden_state"]}
