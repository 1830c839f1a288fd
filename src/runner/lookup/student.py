"""Fits a look-up student to a job's exported model, or takes it from the cache."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import cast

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from runner.core import digests
from runner.lookup.algorithm import LookupSettings
from runner.lookup.certainty import are_independent, matching_scale
from runner.lookup.familiarity import Familiarity
from runner.lookup.network import LookupNetwork
from runner.lookup.rows import Vocabulary, altered_rows, single_token_rows
from runner.lookup.training import REGIMES, Lessons, train
from runner.lookup.vectors import token_vectors
from runner.networks.store import count_parameters, count_weights_for_a_token
from runner.plugins import Assembly, Example
from runner.runtime.text_predictor import TextPredictor

FILE = "student.safetensors"
# Limits on a teacher's work, in tokens times the weights that each token passes through. For
# all-MiniLM-L6-v2, 1e13 is a million tokens.
REAL_WORK, ALTERED_WORK, VECTOR_WORK = 2e13, 1.7e13, 1.2e12
MOST_ALTERED = 7  # times the tokens of the real rows
MOST_UNSEEN_ENTRIES = 32_000  # for tokens that no training row has


@dataclass(frozen=True)
class Student:
    network: LookupNetwork
    familiarity: Familiarity
    is_independent: bool  # each logit is a yes or no of its own

    @property
    def parameters(self) -> int:
        return count_parameters(self.network)


def fit_student(assembly: Assembly, settings: LookupSettings) -> Student:
    """It trains on no row that is set aside, which choose a regime, and the scale of its logits."""
    model, aside = assembly.task_model, set(assembly.set_aside.rows)
    vocabulary, unlabelled = _vocabulary(assembly), model.transfer_examples(0)
    shaped_by = {
        "settings": settings.model_dump(include=set(LookupSettings.model_fields)),
        "rows": [digests.of_examples(rows) for rows in (model.train_examples, unlabelled)],
        "set_aside": sorted(aside),
        "seed": assembly.config.seed,
    }

    def write(folder: Path) -> None:
        kept = [row for row in range(len(model.train_examples)) if row not in aside]
        with assembly.reporter.phase("lookup_student"):
            save_file(_fit(assembly, settings, vocabulary, kept, unlabelled), folder / FILE)

    state = load_file(assembly.stored("lookup_student", shaped_by, write) / FILE)
    tokens = state.pop("tokens").numpy()
    familiarity = Familiarity(state.pop("counts").numpy(), state.pop("row_oddness").numpy())
    network = LookupNetwork(vocabulary, tokens, state["table"][1:], len(state["output.bias"]))
    network.load_state_dict(state)
    baseline = assembly.baseline_logits(assembly.set_aside.rows)
    student = Student(network, familiarity, are_independent(model.task, baseline))
    logits = network.logits([model.train_examples[row] for row in assembly.set_aside.rows])
    scale = matching_scale(logits, baseline, independent=student.is_independent)
    for parameter in network.output.parameters():
        parameter.data *= scale
    return student


def _vocabulary(assembly: Assembly) -> Vocabulary:
    tokenizer = cast(TextPredictor, assembly.task_model.predictor).tokenizer
    return Vocabulary(
        len(tokenizer),
        frozenset(tokenizer.all_special_ids) - {tokenizer.unk_token_id},
        tokenizer.unk_token_id,
        tokenizer.sep_token_id if assembly.task_model.texts_per_row == 2 else None,
    )


def _fit(
    assembly: Assembly,
    settings: LookupSettings,
    vocabulary: Vocabulary,
    kept: Sequence[int],
    unlabelled: Sequence[Example],
) -> dict[str, torch.Tensor]:
    model, seed, teacher = assembly.task_model, assembly.config.seed, assembly.network()
    torch.manual_seed(seed)
    weights = count_weights_for_a_token(teacher)
    real, logits = _taught_rows(assembly, kept, unlabelled, REAL_WORK / weights)
    familiarity = Familiarity.of(real, vocabulary)
    is_learned = familiarity.counts > 0
    # A tokenizer numbers its commonest tokens first, or nearly so.
    room = min(math.floor(VECTOR_WORK / weights), MOST_UNSEEN_ENTRIES)
    tokens = np.union1d(np.flatnonzero(is_learned), np.flatnonzero(~is_learned)[:room])
    longest = max(real, key=lambda row: row.length)
    alone = single_token_rows(longest, vocabulary, tokens.tolist())
    width, reporter = settings.table_width, assembly.reporter
    vectors = token_vectors(teacher, model.predictor, vocabulary, alone, width, reporter)
    del teacher

    affordable = min(ALTERED_WORK / weights, MOST_ALTERED * sum(row.length for row in real))
    if altered := altered_rows(real, vocabulary, settings.teacher_work * affordable, seed):
        if vocabulary.separator is None:  # a token alone is no pair
            altered += list(compress(alone, ~vocabulary.is_special[tokens]))
        logits = np.concatenate([logits, assembly.model_logits(altered)])

    lessons, networks = Lessons(real, altered, logits), []
    for regime in REGIMES:
        networks.append(LookupNetwork(vocabulary, tokens, vectors, logits.shape[1]))
        train(networks[-1], model.task, lessons, regime, settings.lookup_steps, seed, reporter)
    network = _most_like_the_baseline(assembly, networks)
    network.round_tables()
    arrays = {"tokens": tokens} | vars(familiarity)
    return network.state_dict() | {name: torch.from_numpy(array) for name, array in arrays.items()}


def _most_like_the_baseline(assembly: Assembly, networks: Sequence[LookupNetwork]) -> LookupNetwork:
    """The choice reads no label."""
    task, rows = assembly.task_model.task, assembly.set_aside.rows
    examples = [assembly.task_model.train_examples[row] for row in rows]
    baseline = torch.from_numpy(assembly.baseline_logits(rows))

    def divergence(network: LookupNetwork) -> float:
        logits = torch.from_numpy(network.logits(examples))
        return float(task.teacher_divergence(logits, baseline, 1, {}))

    return min(networks, key=divergence)


def _taught_rows(
    assembly: Assembly, kept: Sequence[int], unlabelled: Sequence[Example], tokens: float
) -> tuple[list[Example], np.ndarray]:
    """Returns the real rows to train on, and their teacher's logits.

    The teacher reads a sample with at most this many tokens. Other rows need a label, and their
    logits are NaN.
    """
    rows = [*(assembly.task_model.train_examples[row] for row in kept), *unlabelled]
    order = random.Random(assembly.config.seed).sample(range(len(rows)), len(rows))
    order.sort(key=lambda row: rows[row].is_labelled)  # the others can learn from nothing else
    count = max(int(np.searchsorted(np.cumsum([rows[row].length for row in order]), tokens)), 1)
    own = [row for row in order[:count] if row < len(kept)]
    extra = [row for row in order[:count] if row >= len(kept)]
    untaught = [row for row in order[count:] if rows[row].is_labelled]
    parts = [assembly.baseline_logits([kept[row] for row in own])] if own else []
    parts += [assembly.model_logits([rows[row] for row in extra])] if extra else []
    parts.append(np.full((len(untaught), parts[0].shape[1]), np.nan, np.float32))
    return [rows[row] for row in (*own, *extra, *untaught)], np.concatenate(parts)
