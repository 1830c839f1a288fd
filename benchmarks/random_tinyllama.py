"""Saves a checkpoint of TinyLlama-1.1B's shape, with random bf16 weights.

Usage: random_tinyllama.py FOLDER. The tokenizer is BERT's, whose 30,522 tokens fit the 32,000 rows.
"""

import sys

import torch
import transformers

SHAPE = {
    "vocab_size": 32_000,
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_hidden_layers": 22,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "max_position_embeddings": 2048,
    "tie_word_embeddings": False,
}


def main(folder: str) -> None:
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**SHAPE)
    transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(
        folder
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")
    tokenizer.save_pretrained(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
