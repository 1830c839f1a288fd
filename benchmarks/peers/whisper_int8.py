"""The peer for speech: optimum-intel's own int8, calibrated as its data sets would be.

Usage: whisper_int8.py CHECKPOINT CLIPS OUTPUT, where CLIPS is a folder of Ogg files at 16 kHz.
"""

import random
import sys
from pathlib import Path

import datasets
import soundfile
from optimum.intel import OVConfig, OVModelForSpeechSeq2Seq, OVQuantizationConfig, OVQuantizer
from transformers import AutoProcessor

SAMPLES = 32  # its default


def main(checkpoint: str, clips: str, output: str) -> None:
    model = OVModelForSpeechSeq2Seq.from_pretrained(checkpoint, export=True, load_in_8bit=False)
    files = random.Random(0).sample(sorted(Path(clips).glob("*.ogg")), SAMPLES)
    rows = [{"audio": {"array": soundfile.read(one)[0], "sampling_rate": 16_000}} for one in files]
    settings = OVQuantizationConfig(processor=checkpoint, num_samples=SAMPLES)
    OVQuantizer(model).quantize(
        calibration_dataset=datasets.Dataset.from_list(rows),
        ov_config=OVConfig(quantization_config=settings),
        save_directory=output,
    )
    AutoProcessor.from_pretrained(checkpoint).save_pretrained(output)
    model.generation_config.save_pretrained(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
