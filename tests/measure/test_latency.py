import itertools

from runner.measure.latency import median_latencies_ms


def test_models_take_turns_on_the_same_batches(recorder):
    calls = []

    class Model:
        def __init__(self, name):
            self.adapt = lambda batch: batch
            self.infer = lambda batch: calls.append((name, batch))

    medians = median_latencies_ms(
        {name: Model(name) for name in "ab"}, dict.fromkeys("ab", range(16)), 0, recorder
    )
    assert set(medians) == {"a", "b"}
    turns = [name for name, _ in itertools.groupby(name for name, _ in calls)]
    assert turns == ["a", "b"] * 6  # a warm-up and two passes, of two turns each
    seen = {name: [batch for caller, batch in calls if caller == name] for name in "ab"}
    assert seen["a"] == seen["b"] == list(range(16)) * 3
