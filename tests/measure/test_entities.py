"""F1 over entities, against seqeval."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from seqeval import metrics
from tiny_tokens import in_scheme

from runner.tasks.token_classification import entities
from runner.tasks.token_classification.reader.tags import parse_tags

KINDS = ["", "PER", "WORK-OF-ART"]


def keys(sentences):
    tags = [parse_tags([tag, "O"])[tag] for sentence in sentences for tag in sentence]
    codes = [entities.code(KINDS.index(tag.kind), tag.prefix) for tag in tags]
    numbers = np.repeat(np.arange(len(sentences)), list(map(len, sentences)))
    return entities.entity_keys(np.array(codes), numbers)


def pairs_of_tags(prefixes):
    tag = st.sampled_from(["O", *(f"{one}-{kind}" for one in prefixes for kind in KINDS[1:])])
    return st.lists(st.lists(st.tuples(tag, tag), min_size=1, max_size=8), min_size=1, max_size=4)


def assert_as_seqeval(found, true):
    for ours, theirs in (
        (entities.F1, metrics.f1_score),
        (entities.PRECISION, metrics.precision_score),
        (entities.RECALL, metrics.recall_score),
    ):
        assert ours(keys(found), keys(true)) == pytest.approx(theirs(true, found, zero_division=0))


@settings(max_examples=200, deadline=None)
@given(st.one_of(*map(pairs_of_tags, ("I", "BI", "BIES"))))
def test_any_sequence_of_tags_scores_as_in_seqeval(sentences):
    assert_as_seqeval(*([[pair[side] for pair in one] for one in sentences] for side in (0, 1)))


@pytest.mark.parametrize("scheme", ["IOB1", "IOB2", "BIOES"])
@settings(max_examples=50, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(KINDS), st.integers(1, 3)), min_size=1, max_size=6))
def test_every_scheme_spells_the_same_entities(scheme, runs):
    tags = [f"{'BI'[n > 0]}-{kind}" if kind else "O" for kind, size in runs for n in range(size)]
    found = keys([in_scheme(tags, scheme)])
    assert [divmod(key, entities.LONGEST) for key in found[found > 0]] == [
        (KINDS.index(kind), size) for kind, size in runs if kind
    ]
    assert_as_seqeval([tags], [in_scheme(tags, scheme)])
