"""Tiny NLI models."""

import tiny
import torch
import transformers

OUTPUTS = ("contradiction", "neutral", "ENTAILMENT")
CLASSES = "data.classes={negative:wordaa wordaa,positive:wordee}"
HYPOTHESIS = "data.hypothesis='a {}'"


def save_random(family, folder):
    changes = {}
    if family == "bart":
        changes = {"d_model": tiny.WIDTH, "eos_token_id": 3, "decoder_start_token_id": 3}
        changes |= {"init_std": 0.2, "bos_token_id": 2}
        changes["vocab_size"] = 20_000  # so that the exporter's random tokens hold no separator
        for part in ("encoder", "decoder"):
            changes |= {f"{part}_layers": 1, f"{part}_ffn_dim": 32, f"{part}_attention_heads": 2}
    network = tiny.classifier(family, OUTPUTS, layers=1, **changes)
    network.config.label2id = {name: index for index, name in enumerate(OUTPUTS)}
    tiny.save(network, folder)
    if family == "bart":
        inputs = ["input_ids", "attention_mask"]
        options = {"eos_token": "[SEP]", "model_input_names": inputs}
        transformers.BertTokenizer.from_pretrained(folder, **options).save_pretrained(folder)
    return folder


def save_trained(folder):
    """It knows that `wordee` means a good review, which no embedding of that word shows."""
    network = tiny.classifier(labels=OUTPUTS, initializer_range=0.2)
    network.config.label2id = {name: index for index, name in enumerate(OUTPUTS)}
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny.save(network, folder))
    texts, labels = zip(*tiny.reviews(32 * 500, seed=9), strict=True)
    optimizer = torch.optim.Adam(network.parameters(), 1e-3)
    for start in range(0, len(texts), 32):
        is_positive = torch.tensor([label == "positive" for label in labels[start : start + 32]])
        says_positive = torch.rand(32) < 0.5
        sentences = ["a wordee" if one else "a wordaa wordaa" for one in says_positive]
        inputs = tokenizer(texts[start : start + 32], sentences, padding=True, return_tensors="pt")
        network(**inputs, labels=2 * (is_positive == says_positive)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return tiny.save(network, folder)
