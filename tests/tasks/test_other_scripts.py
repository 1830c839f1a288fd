"""Taggers and readers with other tokenizers, and on text that is not English."""

import numpy as np
import pytest
import tiny
import tiny_scripts
import tiny_tokens
import tokenizers
import transformers
from running import scores
from tiny_search import write_lines

from runner.tasks.question_answering import metrics as answers
from runner.tasks.token_classification.entities import UNTAGGED
from runner.tasks.windowed.windows import cover

TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


@pytest.fixture
def tagger(open_model, tmp_path):
    """Returns the task on these rows, and an engine that gives each token its tag."""

    def open_(tokenizer, rows, tags_by_token=(), family="bert"):
        config = tiny.config(family, vocab_size=len(tokenizer), id2label=dict(enumerate(TAGS)))
        network = transformers.AutoModelForTokenClassification.from_config(config)
        for part in (network, tokenizer):
            part.save_pretrained(tmp_path / "model")
        data = write_lines(tmp_path / "data/test.jsonl", rows).parent
        opened = open_model(f"model.id={tmp_path / 'model'}", f"data.path={data}")
        return opened, tiny_scripts.LookUp(tokenizer, TAGS, dict(tags_by_token))

    return open_


def f1(opened, engine):
    logits = opened.predictor.logits(engine, opened.eval_examples, 4)
    return scores(opened, logits, logits)["f1"]


def entities_in(text, opened, engine):
    (answer,) = opened.predictor.answer(engine, [opened.predictor.read_row(text)], 1)
    return [entity["text"] for entity in answer["prediction"]]


@pytest.mark.parametrize(
    ("text", "pieces", "expected"),
    [
        ("मीरा और काशी", {"▁मी": "B-PER", "रा": "O", "▁काशी": "B-LOC"}, ["मीरा", "काशी"]),
        ("と大阪と奈良へ", {"大阪": "B-LOC", "奈": "B-LOC", "良": "I-LOC"}, ["大阪", "奈良"]),
    ],
)
def test_an_entity_is_not_cut_inside_a_word_or_a_token(tagger, text, pieces, expected):
    spans = [[text.index(one), text.index(one) + len(one), "LOC"] for one in expected]
    spans[0][2] = next(iter(pieces.values()))[2:]
    tokenizer = tiny_scripts.of_pieces(*pieces, "▁और", "と", "へ")
    opened, engine = tagger(tokenizer, [{"text": text, "label": spans}], pieces)
    assert entities_in(text, opened, engine) == expected
    assert f1(opened, engine) == 1


def test_a_words_tag_is_on_its_first_token_even_if_that_is_a_space(tagger):
    words, tokenizer = ["Åsa", "is", "in", "Åre"], tiny_scripts.of_bytes()
    opened, _ = tagger(tokenizer, [{"tokens": words, "tags": ["B-PER", "O", "O", "B-LOC"]}])
    (example,), split = opened.eval_examples, tokenizer(words, is_split_into_words=True)
    assert example.features["input_ids"] == split["input_ids"]
    tagged = [place for place, label in enumerate(example.label) if label != UNTAGGED]
    assert tagged == [split.word_ids().index(word) for word in range(len(words))]


def test_a_tokenizer_without_offsets_takes_words_and_texts(tagger, tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join([*tiny.VOCABULARY[:5], *"大阪へ行く"]))
    kinds = {"word_tokenizer_type": "basic", "subword_tokenizer_type": "character"}
    tokenizer = transformers.BertJapaneseTokenizer(str(tmp_path / "vocab.txt"), **kinds)
    row = {"tokens": ["大阪", "へ", "行く"], "tags": ["B-LOC", "O", "O"]}
    opened, engine = tagger(tokenizer, [row], {"大": "B-LOC", "阪": "I-LOC"})
    assert f1(opened, engine) == 1
    assert entities_in("大阪 へ行く", opened, engine) == ["大阪"]
    (covered,) = cover(opened.predictor.tokenizer, ["へ 行"], ["大阪"])
    assert covered.windows[0].features == dict(opened.predictor.tokenizer("大阪", "へ 行"))
    assert (covered.windows[0].position, covered.offsets.tolist()) == (4, [[0, 1], [2, 3]])


def test_xlnets_tags_stay_with_their_tokens_in_a_padded_batch(open_model, tmp_path):
    shape = {"d_model": 32, "n_layer": 1, "n_head": 4, "d_inner": 32}
    config = transformers.XLNetConfig(vocab_size=len(tiny_tokens.VOCABULARY), **shape)
    config.id2label = dict(enumerate(tiny_tokens.TAGS))
    model = tiny_tokens.save_network(
        transformers.XLNetForTokenClassification(config), tmp_path / "m"
    )
    data = tiny_tokens.write_conll(tmp_path / "data/test.conll", tiny_tokens.sentences(6, 0)).parent
    opened = open_model(f"model.id={model}", f"data.path={data}")
    rows = opened.eval_examples
    mask, labels = opened.predictor.collate(rows)["attention_mask"], opened.task.stack_labels(rows)
    assert not mask.all()
    assert mask[labels != UNTAGGED].all()


def test_offsets_that_lose_a_words_first_letter_are_repaired():
    backend = tiny_scripts.of_bytes().backend_tokenizer
    vocabulary = backend.get_vocab() | {"ĠO": 300, "Ġi": 301}
    backend.model = tokenizers.models.BPE(vocabulary, [("Ġ", "O"), ("Ġ", "i")])
    steps = [tokenizers.pre_tokenizers.Whitespace(), tokenizers.pre_tokenizers.ByteLevel()]
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Sequence(steps)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, model_max_length=50)
    own = tokenizer("in Oslo", return_offsets_mapping=True)["offset_mapping"]
    assert (3, 4) not in own
    (covered,) = cover(tokenizer, ["in Oslo"])
    assert "".join("in Oslo"[start:end] for start, end in covered.offsets) == "inOslo"


@pytest.mark.parametrize(
    ("found", "true", "expected"),
    [("北京", "北京市", 0.8), ("《红楼梦》", "红楼梦", 1), ("1984 年", "1984年春", 0.8)],
)
def test_chinese_answers_are_scored_by_character(found, true, expected):
    arrays = (np.array([answers.normalised(text)], object) for text in (found, true))
    assert answers.f1(*arrays) == pytest.approx([expected])
