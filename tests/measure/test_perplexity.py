import numpy as np
import pytest
from scipy import special, stats

from runner.tasks.text_generation.perplexity import compare, reduce_baseline


def test_the_figures_are_means_over_the_real_tokens():
    generator = np.random.default_rng(0)
    ids = generator.integers(7, size=(2, 100))
    logits, baseline = generator.normal(0, 2, (2, 2, 100, 7)).astype(np.float32)
    mask = np.ones_like(ids)
    mask[1, :40] = 0
    inputs = {"input_ids": ids, "attention_mask": mask}
    metrics = compare([(inputs, logits, reduce_baseline(inputs, baseline))])

    targets = np.concatenate([ids[0, 1:], ids[1, 41:]])
    model, reference = (
        special.softmax(np.concatenate([one[0, :-1], one[1, 40:-1]]), axis=1)
        for one in (logits, baseline)
    )
    assert (metrics["eval_samples"], metrics["eval_tokens"]) == (2, 99 + 59)
    for name, chances in (("perplexity", model), ("baseline_perplexity", reference)):
        expected = 1 / stats.gmean(chances[np.arange(len(targets)), targets])
        assert metrics[name] == pytest.approx(expected, rel=1e-5)
    divergence = stats.entropy(reference, model, axis=1).mean()
    assert metrics["kl_divergence"] == pytest.approx(divergence, rel=1e-5)
    assert metrics["agreement"] == np.mean(model.argmax(1) == reference.argmax(1))


@pytest.mark.parametrize(("spread", "noise"), [(0.1, 0.02), (3, 0.05), (3, 0.7), (30, 1), (3, 0)])
def test_a_large_vocabulary_is_stored_in_part_and_gives_the_whole_divergence(spread, noise):
    generator = np.random.default_rng(0)
    inputs = {"input_ids": generator.integers(20_000, size=(1, 300))}
    inputs["attention_mask"] = np.ones((1, 300), int)
    baseline = generator.normal(0, spread, (1, 300, 20_000)).astype(np.float32)
    logits = baseline + generator.normal(0, noise, baseline.shape).astype(np.float32)
    reduced = reduce_baseline(inputs, baseline)
    assert reduced.nbytes < baseline.nbytes / 5
    chances = (special.softmax(one[0, :-1].astype(float), axis=1) for one in (baseline, logits))
    expected = stats.entropy(*chances, axis=1).mean()
    found = compare([(inputs, logits, reduced)])["kl_divergence"]
    assert found == pytest.approx(expected, rel=0.01, abs=1e-12)
