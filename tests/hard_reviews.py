"""Reviews of which some are hard, and a way to run a cascade on them."""

import random

import numpy as np
import openvino as ov
import tiny
import transformers

KNOWN, UNSEEN = tiny.FILLER[:20], tiny.FILLER[20:]


def reviews(count, seed):
    """In a third of the rows the words disagree, and the label is a toss."""
    generator, rows = random.Random(seed), []
    for number in range(count):
        words = generator.choices(KNOWN, k=generator.randint(3, 12))
        words += generator.choices(tiny.GOOD if number % 2 else tiny.BAD, k=2)
        if not number % 3:
            words += generator.choices(tiny.BAD if number % 2 else tiny.GOOD, k=2)
        generator.shuffle(words)
        rows.append((" ".join(words), tiny.CLASSES[number % 2]))
    return rows


VALIDATION = reviews(150, seed=2)
# Every tenth row has words that no training row has.
VALIDATION[::10] = [(" ".join([*UNSEEN, text]), label) for text, label in VALIDATION[::10]]
TEXTS = [text for text, _ in VALIDATION]


def run(folder, texts, side="right"):
    """Returns the outputs by name, from OpenVINO and transformers' tokenizer alone."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side=side)
    model = ov.compile_model(
        folder / "openvino_model.xml", "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )

    def outputs(batch):
        columns = zip(*batch, strict=True) if isinstance(batch[0], tuple) else [batch]
        inputs = tokenizer(*map(list, columns), padding=True, return_tensors="np")
        found = model({port: inputs[port.get_any_name()] for port in model.inputs})
        return {port.get_any_name(): np.array(values) for port, values in found.items()}

    every = [outputs(batch) for batch in texts]
    return {name: np.concatenate([one[name] for one in every]) for name in every[0]}
