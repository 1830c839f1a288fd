"""Exact match and F1 of answers, against the copy of SQuAD's script in transformers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers.data.metrics import squad_metrics

from runner.tasks.question_answering import metrics as answers

PIECES = [
    "The",
    "a",
    "an",
    "cat",
    "Cat's",
    "U.S.",
    "é",
    "1,000",
    " ",
    " ",
    "\n",
    "-",
    "\u2013",
    ".",
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)


@settings(max_examples=300, deadline=None)
@given(TEXTS, st.lists(TEXTS, max_size=3))
def test_any_answer_scores_as_in_the_official_script(found, true):
    gold = [one for one in true if squad_metrics.normalize_answer(one)] or [""]
    arrays = [
        np.array([one], object) for one in (answers.normalised(found), answers.as_label(true))
    ]
    for ours, theirs in (
        (answers.f1, squad_metrics.compute_f1),
        (answers.exact_match, squad_metrics.compute_exact),
    ):
        assert ours(*arrays)[0] == pytest.approx(max(theirs(one, found) for one in gold))
