"""Tiny tokenizers of other kinds than BERT's, and a stand-in for a tagger's network."""

import numpy as np
import tiny
import tokenizers
import transformers
from tokenizers import pre_tokenizers

CHAT_TEMPLATE = "{% for one in messages %}[CLS] {{ one.role }} {{ one.content }} [SEP]{% endfor %}"
ROLES = ["system", "user", "query", "document"]


def of_pieces(*pieces):
    """As XLM-RoBERTa's."""
    names = ["<s>", "<pad>", "</s>", "<unk>", "▁", *pieces, "<mask>"]
    return transformers.XLMRobertaTokenizer(vocab=[(name, -1.0) for name in names])


def of_bytes():
    """As RoBERTa's, but with no merges, so that each word's space is a token of its own."""
    names = [
        "<s>",
        "<pad>",
        "</s>",
        "<unk>",
        "<mask>",
        *sorted(pre_tokenizers.ByteLevel.alphabet()),
    ]
    vocabulary = {name: index for index, name in enumerate(names)}
    return transformers.RobertaTokenizer(vocab=vocabulary, merges=[], add_prefix_space=True)


def of_words(**options):
    """As a decoder's: it adds no special token, and gives no token types."""
    vocabulary = {word: index for index, word in enumerate([*tiny.VOCABULARY, *ROLES])}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        **{"pad_token": "[PAD]", "unk_token": "[UNK]", "eos_token": "[SEP]"} | options,
        model_input_names=["input_ids", "attention_mask"],
    )


class LookUp:
    """An engine whose logits for a token depend on that token alone."""

    def __init__(self, tokenizer, labels, tags_by_token):
        self.logits = np.zeros((len(tokenizer), len(labels)), np.float32)
        for token, tag in tags_by_token.items():
            self.logits[tokenizer.convert_tokens_to_ids(token), labels.index(tag)] = 1

    def adapt(self, inputs):
        return inputs

    def infer(self, inputs):
        return {"logits": self.logits[inputs["input_ids"]]}
