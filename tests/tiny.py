"""Tiny checkpoints made from configs, and data that they can learn."""

import csv
import random

import numpy as np
import soundfile
import timm
import torch
import transformers
from PIL import Image

GOOD = ["good", "great", "lovely", "superb"]
BAD = ["bad", "awful", "dull", "broken"]
FILLER = [f"word{letter}{other}" for letter in "abcde" for other in "abcde"] + ["a"]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *GOOD, *BAD, *FILLER]
LAYERS, WIDTH, HEADS, NEURONS = 2, 32, 4, 64
ENCODER_WEIGHTS = LAYERS * (4 * WIDTH * WIDTH + 2 * WIDTH * NEURONS)
SIDE, RATE = 32, 16000
CLASSES = ("negative", "positive")
FAMILIES = ("bert", "distilbert", "roberta", "vit", "swin", "wav2vec2")
AUTO_CLASSES = {
    "vit": transformers.AutoModelForImageClassification,
    "swin": transformers.AutoModelForImageClassification,
    "dinov2": transformers.AutoModelForImageClassification,
    "wav2vec2": transformers.AutoModelForAudioClassification,
}


def layers_of(family):
    return 3 if family == "swin" else LAYERS


def config(family="bert", layers=None, **changes):
    layers = layers or layers_of(family)
    text = {"vocab_size": len(VOCABULARY), "max_position_embeddings": 130, "pad_token_id": 0}
    usual = {
        "hidden_size": WIDTH,
        "num_hidden_layers": layers,
        "num_attention_heads": HEADS,
        "intermediate_size": NEURONS,
    }
    shapes = {
        "distilbert": text
        | {"dim": WIDTH, "n_layers": layers, "n_heads": HEADS, "hidden_dim": NEURONS},
        "vit": usual | {"image_size": SIDE, "patch_size": 8},
        "dinov2": usual | {"image_size": SIDE, "patch_size": 8, "mlp_ratio": NEURONS // WIDTH},
        # Two stages, the second twice as wide. The first has shifted windows.
        "swin": {
            "image_size": SIDE,
            "patch_size": 4,
            "window_size": 4,
            "embed_dim": WIDTH,
            "depths": [2, layers - 2],
            "num_heads": [HEADS, HEADS],
            "mlp_ratio": NEURONS / WIDTH,
        },
        "wav2vec2": usual
        | {
            "conv_dim": [16, 16],
            "conv_kernel": [20, 20],
            "conv_stride": [20, 16],
            "num_conv_pos_embeddings": 8,
            "num_conv_pos_embedding_groups": 2,
            "classifier_proj_size": 16,
        },
    }
    shape = shapes.get(family, text | usual | {"type_vocab_size": 2})
    return transformers.AutoConfig.for_model(family, **shape | changes)


def classifier(family="bert", labels=("NEGATIVE", "POSITIVE"), layers=None, **changes):
    """Logits of order 1 and biases that are not zero, so that a wrong cut or export shows."""
    torch.manual_seed(0)
    changes = {"initializer_range": 0.2, "id2label": dict(enumerate(labels))} | changes
    auto_class = AUTO_CLASSES.get(family, transformers.AutoModelForSequenceClassification)
    network = auto_class.from_config(config(family, layers, **changes))
    for name, parameter in network.named_parameters():
        if name.endswith(("bias", "bias_table")):
            torch.nn.init.normal_(parameter, std=0.2)
    return network.eval()


def inputs(family, batch_size=3, length=None):
    generator = torch.Generator().manual_seed(batch_size)
    if family in ("vit", "swin"):
        return {"pixel_values": torch.rand(batch_size, 3, SIDE, SIDE, generator=generator) * 2 - 1}
    if family == "wav2vec2":
        return {"input_values": torch.randn(batch_size, length or 4000, generator=generator)}
    length = length or 17
    mask = (torch.arange(length) < length // torch.arange(1, batch_size + 1)[:, None]).long()
    ids = torch.randint(5, len(VOCABULARY), (batch_size, length), generator=generator)
    return {"input_ids": ids * mask, "attention_mask": mask}


def encoder(layers=None):
    torch.manual_seed(0)
    return transformers.BertForMaskedLM(config(layers=layers, initializer_range=0.1))


def save(network, folder):
    network.save_pretrained(folder)
    if network.main_input_name == "pixel_values":
        preprocessor = transformers.ViTImageProcessor(size={"height": SIDE, "width": SIDE})
    elif network.main_input_name == "input_values":
        masks = network.config.feat_extract_norm == "layer"
        preprocessor = transformers.Wav2Vec2FeatureExtractor(return_attention_mask=masks)
    else:
        vocabulary = {word: index for index, word in enumerate(VOCABULARY)}
        preprocessor = transformers.BertTokenizer(vocab=vocabulary)
    preprocessor.save_pretrained(folder)
    return folder


def reviews(count, seed):
    generator = random.Random(seed)
    rows = []
    for number in range(count):
        words = generator.choices(FILLER, k=generator.randint(4, 14))
        words += generator.choices(GOOD if number % 2 else BAD, k=2)
        generator.shuffle(words)
        rows.append((" ".join(words), "positive" if number % 2 else "negative"))
    return rows


def write_csv(path, rows, header=("text", "label")):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def write_splits(folder, train=None, validation=None, header=("text", "label")):
    write_csv(folder / "train.csv", train or reviews(320, seed=1), header)
    write_csv(folder / "validation.csv", validation or reviews(100, seed=2), header)
    return folder


def write_picture(stem, label, generator):
    """Redder for one class and greener for the other."""
    pixels = generator.integers(0, 180, (40, 36, 3), dtype=np.uint8)
    pixels[..., label] += 70
    Image.fromarray(pixels).save(stem.with_suffix(".png"))


def write_clip(stem, label, generator):
    """A low or a high tone, at half the model's rate."""
    time = np.arange(generator.choice([1600, 2000, 2400])) / (RATE // 2)
    tone = np.sin(2 * np.pi * generator.uniform(0.9, 1.1) * (200, 1500)[label] * time)
    noise = generator.normal(0, 0.05, len(time))
    soundfile.write(stem.with_suffix(".wav"), tone / 2 + noise, RATE // 2)


def write_class_folders(folder, write, counts=(("train", 16), ("validation", 8)), classes=CLASSES):
    generator = np.random.default_rng(0)
    for split, count in counts:
        for label, name in enumerate(classes):
            (folder / split / name).mkdir(parents=True)
            for number in range(count):
                write(folder / split / name / str(number), label, generator)
    return folder


TIMM_SHAPES = {
    "resnet": ("test_resnet", {"channels": (8, 8, 16, 16), "stem_width": 8}),
    "deit": (
        "deit3_small_patch16_224",
        {"patch_size": 8, "embed_dim": WIDTH, "depth": 2, "num_heads": HEADS, "mlp_ratio": 2},
    ),
}


def seeded(network, pictures=None):
    """Logits of order 1 on inputs like `pictures`, which a fresh vision model does not give."""
    torch.manual_seed(0)
    with torch.no_grad():
        for name, parameter in network.named_parameters():
            if name.endswith("gamma"):
                parameter.uniform_(0.5, 1)
            elif parameter.ndim > 1:
                parameter.normal_(std=parameter[0].numel() ** -0.5)
            elif name.endswith("bias"):
                parameter.normal_(std=0.1)
            elif not parameter.any():
                parameter.fill_(0.5)
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.reset_running_stats()
                module.momentum = None
        if pictures is None:
            pictures = torch.nn.functional.interpolate(
                torch.randn(8, 3, 8, 8), SIDE, mode="bilinear"
            )
        network.train()(pictures)
    return network.eval()


def save_timm(family, folder, labels=CLASSES):
    architecture, arguments = TIMM_SHAPES[family]
    weights = {"input_size": (3, SIDE, SIDE), "crop_pct": 0.9}
    network = timm.create_model(
        architecture, num_classes=len(labels), pretrained_cfg_overlay=weights, **arguments
    )
    timm.models._hub.save_for_hf(
        seeded(network), str(folder), {"label_names": list(labels)}, arguments, True
    )
    return folder


TOPICS = {"anger": "awful", "joy": "great", "love": "lovely"}  # each label, and its word


def topics(count, seed):
    """Texts with the words of any number of labels, and those labels joined by commas."""
    generator, rows = random.Random(seed), []
    for _ in range(count):
        names = [name for name in TOPICS if generator.random() < 0.4]
        words = (
            generator.choices(FILLER, k=generator.randint(4, 9)) + [TOPICS[n] for n in names] * 2
        )
        generator.shuffle(words)
        rows.append((" ".join(words), ",".join(names)))
    return rows


def ratings(count, seed):
    """Texts whose score is about half the number of good words less that of bad ones."""
    generator, rows = random.Random(seed), []
    for _ in range(count):
        good = generator.randint(0, 4)
        words = generator.choices(FILLER, k=5) + GOOD[:good] + BAD[good:]
        generator.shuffle(words)
        rows.append((" ".join(words), round(good - 2 + generator.uniform(-0.2, 0.2), 2)))
    return rows


def write_topics(folder):
    return write_splits(folder, topics(480, 1), topics(100, 2), ("text", "labels"))


def write_ratings(folder):
    return write_splits(folder, ratings(320, 1), ratings(100, 2), ("text", "score"))
