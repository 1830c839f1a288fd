import numpy as np
import pytest
from scipy import special, stats

from runner.measure.perplexity import compare


def test_the_figures_are_means_over_the_real_tokens():
    generator = np.random.default_rng(0)
    ids = generator.integers(7, size=(2, 100))
    logits, baseline = generator.normal(0, 2, (2, 2, 100, 7)).astype(np.float32)
    mask = np.ones_like(ids)
    mask[1, :40] = 0
    metrics = compare([({"input_ids": ids, "attention_mask": mask}, logits, baseline)])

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
