"""Tiny checkpoints made from configs, and data that they can learn."""

import csv
import random

import torch
import transformers

GOOD = ["good", "great", "lovely", "superb"]
BAD = ["bad", "awful", "dull", "broken"]
FILLER = [f"word{letter}{other}" for letter in "abcde" for other in "abcde"] + ["a"]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *GOOD, *BAD, *FILLER]
LAYERS, WIDTH, HEADS, NEURONS = 3, 32, 4, 64
ENCODER_WEIGHTS = LAYERS * (4 * WIDTH * WIDTH + 2 * WIDTH * NEURONS)


def config(family="bert", **changes):
    shared = {"vocab_size": len(VOCABULARY), "max_position_embeddings": 130, "pad_token_id": 0}
    if family == "distilbert":
        shape = {"dim": WIDTH, "n_layers": LAYERS, "n_heads": HEADS, "hidden_dim": NEURONS}
    else:
        shape = {
            "hidden_size": WIDTH,
            "num_hidden_layers": LAYERS,
            "num_attention_heads": HEADS,
            "intermediate_size": NEURONS,
            "type_vocab_size": 2,
        }
    return transformers.AutoConfig.for_model(family, **shared | shape | changes)


def classifier(family="bert", labels=("NEGATIVE", "POSITIVE")):
    """Logits of order 1 and biases that are not zero, so that a wrong cut or export shows."""
    torch.manual_seed(0)
    settings = config(family, initializer_range=0.2, id2label=dict(enumerate(labels)))
    network = transformers.AutoModelForSequenceClassification.from_config(settings)
    for name, parameter in network.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter, std=0.2)
    return network.eval()


def encoder():
    torch.manual_seed(0)
    return transformers.BertForMaskedLM(config(initializer_range=0.1))


def save(network, folder):
    network.save_pretrained(folder)
    vocabulary = {word: index for index, word in enumerate(VOCABULARY)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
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
