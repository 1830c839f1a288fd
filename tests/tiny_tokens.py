"""Tiny taggers and readers, and sentences and questions that they can learn."""

import json
import random

import tiny
import torch
import transformers

VOCABULARY = [*tiny.VOCABULARY, "##s", "?"]
TAGS = ["O", "B-BAD", "I-BAD", "B-GOOD", "I-GOOD"]
EXACT = {"INFERENCE_PRECISION_HINT": "f32"}


def save(auto_class, folder, family="bert", **changes):
    torch.manual_seed(0)
    changes = {"layers": 1, "vocab_size": len(VOCABULARY), "initializer_range": 0.1} | changes
    return save_network(auto_class.from_config(tiny.config(family, **changes)), folder)


def save_network(network, folder):
    network.save_pretrained(folder)
    vocabulary = {word: index for index, word in enumerate(VOCABULARY)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    return folder


def sentences(count, seed, parts=(1, 3)):
    """Returns words with IOB2 tags. A word that ends in s is two tokens."""
    generator, found = random.Random(seed), []
    for _ in range(count):
        rows = []
        for _ in range(generator.randint(*parts)):
            rows += [(word, "O") for word in generator.choices(tiny.FILLER, k=3)]
            kind, words = generator.choice([("GOOD", tiny.GOOD), ("BAD", tiny.BAD)])
            rows.append((generator.choice(words[:2]), f"B-{kind}"))
            rows += [(generator.choice(words[2:]), f"I-{kind}")] * generator.randint(0, 2)
        found.append([(word + "s" * (generator.random() < 0.2), tag) for word, tag in rows])
    return found


def in_scheme(tags, scheme):
    """Rewrites IOB2 tags as IOB1 or BIOES."""
    result = []
    for before, tag, after in zip(["O", *tags], tags, [*tags[1:], "O"], strict=False):
        if scheme == "IOB1" and tag[0] == "B" and before[2:] != tag[2:]:
            tag = f"I{tag[1:]}"
        elif scheme == "BIOES" and tag != "O" and after != f"I{tag[1:]}":
            tag = f"{'S' if tag[0] == 'B' else 'E'}{tag[1:]}"
        result.append(tag)
    return result


def write_conll(file, rows, line="{} {}"):
    file.parent.mkdir(parents=True, exist_ok=True)
    blocks = ("".join(line.format(*pair) + "\n" for pair in sentence) for sentence in rows)
    file.write_text("\n".join(blocks))
    return file


def articles(count, seed, length=(6, 14), unanswerable=0.0):
    """Returns SQuAD's articles. An answer starts with `good` or `great` and ends with `superb`."""
    generator, found = random.Random(seed), []
    for number in range(count):
        paragraphs = []
        for part in range(4):
            before, after = (
                " ".join(generator.choices(tiny.FILLER, k=generator.randint(*length) // 2))
                for _ in range(2)
            )
            answer = f"{generator.choice(tiny.GOOD[:2])} {generator.choice(tiny.FILLER)}s superb"
            row = {"id": f"{number}-{part}", "question": f"{generator.choice(tiny.BAD)}?"}
            row["answers"] = [{"text": answer, "answer_start": len(before) + 1}]
            if generator.random() < unanswerable:
                answer, row = "a", row | {"answers": [], "is_impossible": True}
            paragraphs.append({"context": f"{before} {answer} {after}", "qas": [row]})
        found.append({"title": f"Article {number}", "paragraphs": paragraphs})
    return found


def flat(nested):
    """Returns the hub's form of these articles."""
    return [
        {"id": row["id"], "title": article["title"], "context": paragraph["context"]}
        | {"question": row["question"]}
        | {
            "answers": {
                key: [one[key] for one in row["answers"]] for key in ("text", "answer_start")
            }
        }
        for article in nested
        for paragraph in article["paragraphs"]
        for row in paragraph["qas"]
    ]


def write_squad(file, nested):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps({"version": "1.1", "data": nested}))
    return file
