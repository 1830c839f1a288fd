"""Tiny language models that have learned a little grammar, and text that follows it."""

import random

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

PARTS = [
    ["the", "a", "one", "that"],
    [f"noun{letter}" for letter in "abcdefgh"],
    [f"verb{letter}" for letter in "abcdefgh"],
    [f"thing{letter}" for letter in "abcdefgh"],
    ["."],
]
VOCABULARY = ["<s>", "</s>", "[UNK]", "user", "assistant", *(w for part in PARTS for w in part)]
LAYERS, WIDTH, NEURONS, POSITIONS = 2, 32, 96, 96
EMBEDDING_ROWS = (
    300  # enough that the ONNX exporter keeps the tied weight as one, as in real models
)
FAMILIES = ("llama", "opt", "gpt2")
LINEARS = {"llama": 7 * LAYERS, "opt": 6 * LAYERS, "gpt2": 4 * LAYERS}
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{% if message.role not in ['user', 'assistant'] %}{{ raise_exception('odd role') }}{% endif %}"
    "{{ message.role }} {{ message.content }} {% endfor %}"
    "{% if add_generation_prompt %}assistant{% endif %}"
)


def sentences(count, generator):
    """A noun all but fixes its verb, and the verb its thing."""
    words = []
    for _ in range(count):
        noun = generator.randrange(8)
        verb = (noun + (generator.random() < 0.2)) % 8
        words += [generator.choice(PARTS[0]), PARTS[1][noun], PARTS[2][verb], PARTS[3][-verb], "."]
    return " ".join(words)


def paragraphs(count, seed):
    generator = random.Random(seed)
    return [sentences(generator.randint(8, 12), generator) for _ in range(count)]


def write_text(folder, seed=1):
    folder.mkdir(exist_ok=True)
    (folder / "train.txt").write_text("\n\n".join(paragraphs(24, seed)))
    (folder / "validation.txt").write_text("\n\n".join(paragraphs(5, seed=0)))
    (folder / "prompts.txt").write_text("the nouna\na nounc verbc thingg . one\nthat\n")
    return folder


def tokenizer():
    """It adds a first token unless told not to, and has none for padding."""
    words = Tokenizer(models.WordLevel({w: n for n, w in enumerate(VOCABULARY)}, "[UNK]"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    words.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, bos_token="<s>", eos_token="</s>", unk_token="[UNK]"
    )


def network(family, steps=120):
    sizes = {
        "llama": {"intermediate_size": NEURONS, "num_key_value_heads": 2},
        "opt": {"ffn_dim": NEURONS, "word_embed_proj_dim": WIDTH},
        "gpt2": {"n_inner": NEURONS},
    }
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=EMBEDDING_ROWS,
        hidden_size=WIDTH,
        num_hidden_layers=LAYERS,
        num_attention_heads=4,
        max_position_embeddings=POSITIONS,
        bos_token_id=0,
        eos_token_id=1,
        tie_word_embeddings=True,
        **sizes[family],
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    optimizer, generator = torch.optim.Adam(model.parameters(), 5e-3), random.Random(2)
    encode = tokenizer()
    for _ in range(steps):
        rows = [sentences(20, generator).split()[start:][: POSITIONS - 1] for start in range(5)]
        rows[0] = ["<s>", *rows[0][:-1]]
        ids = torch.tensor([encode.convert_tokens_to_ids(row) for row in rows])
        model(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return model


def untrained(family, **changes):
    sizes = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2}
    tokens = {
        "vocab_size": len(VOCABULARY),
        "bos_token_id": 0,
        "eos_token_id": 1,
        "pad_token_id": 1,
    }
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **sizes | tokens | changes)
    return transformers.AutoModelForCausalLM.from_config(config)


def save(model, folder, chat_template=None):
    model.save_pretrained(folder)
    words = tokenizer()
    words.chat_template = chat_template
    words.save_pretrained(folder)
    return folder


def save_embedder(folder):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(VOCABULARY), intermediate_size=16, **sizes)
    return save(transformers.BertModel(config), folder)
