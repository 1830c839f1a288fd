"""A tiny Whisper with random weights, and clips of tones."""

import numpy as np
import soundfile
import torch
import transformers

RATE = 16_000
WORDS = [f"\N{LATIN CAPITAL LETTER G WITH DOT ABOVE}w{a}{b}" for a in "abcdef" for b in "ghijkl"]
LETTERS = ["\N{LATIN CAPITAL LETTER G WITH DOT ABOVE}", *"abcdefghijklw"]
SPECIAL = ["endoftext", "startoftranscript", "en", "de", "translate", "transcribe"]
SPECIAL += ["startoflm", "startofprev", "nospeech", "notimestamps"]


def save(folder, **generation):
    special = [f"<|{name}|>" for name in SPECIAL]
    times = [f"<|{number / 50:.2f}|>" for number in range(1501)]
    vocabulary = {token: number for number, token in enumerate([*LETTERS, *WORDS, *special])}
    tokenizer = transformers.WhisperTokenizer(vocabulary, [], additional_special_tokens=special[1:])
    tokenizer.add_tokens(times)
    ids = {name: vocabulary[f"<|{name}|>"] for name in SPECIAL}
    tokens = dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], ids["endoftext"])
    tokens["decoder_start_token_id"] = ids["startoftranscript"]
    tokens["begin_suppress_tokens"] = [ids["endoftext"]]
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 64}
    sizes = {f"{part}_{key}": sizes[key] for part in ("encoder", "decoder") for key in sizes}
    config = transformers.WhisperConfig(
        vocab_size=len(tokenizer), d_model=32, init_std=0.3, **sizes, **tokens
    )
    torch.manual_seed(0)
    network = transformers.WhisperForConditionalGeneration(config).eval()
    with torch.no_grad():  # so that it writes words unless timestamps are asked for
        network.proj_out.weight[len(vocabulary) :] *= 0.01
    network.generation_config = transformers.GenerationConfig(
        **tokens,
        is_multilingual=True,
        forced_decoder_ids=[[1, None], [2, ids["transcribe"]]],
        lang_to_id={f"<|{code}|>": ids[code] for code in ("en", "de")},
        task_to_id={task: ids[task] for task in ("translate", "transcribe")},
        no_timestamps_token_id=ids["notimestamps"],
        prev_sot_token_id=ids["startofprev"],
        max_initial_timestamp_index=50,
        suppress_tokens=[*range(len(LETTERS)), *(ids[name] for name in SPECIAL[1:])],
        max_new_tokens=8,
        **generation,
    )
    for part in (network, tokenizer, transformers.WhisperFeatureExtractor()):
        part.save_pretrained(folder)
    return folder


def clip(seed, seconds=None):
    generator = np.random.default_rng(seed)
    time = np.arange(int(RATE * (seconds or generator.uniform(2, 25)))) / RATE
    tones = np.sin(2 * np.pi * generator.uniform(100, 7000, (3, 1)) * time).sum(0)
    return (0.2 * tones + generator.normal(0, generator.uniform(0, 0.1), len(time))).astype("f4")


def write_clips(folder, seeds, seconds=None):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        soundfile.write(folder / f"{seed:02}.wav", clip(seed, seconds), RATE, "FLOAT")
    return sorted(folder.glob("*.wav"))
