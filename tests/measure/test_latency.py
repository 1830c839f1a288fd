import itertools
import time
from types import SimpleNamespace

import pytest

from runner.measure import latency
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


def test_the_latency_is_the_median_of_the_calls_after_the_warm_up(recorder, monkeypatch):
    clock, seen = [0.0], set()
    monkeypatch.setattr(latency, "time", SimpleNamespace(perf_counter=lambda: clock[0]))

    class Model:
        def __init__(self, seconds):
            self.seconds = seconds

        def adapt(self, batch):
            clock[0] += 7  # preparing inputs is not the model's time
            return batch

        def infer(self, batch):
            is_first = (self, batch) not in seen
            seen.add((self, batch))
            clock[0] += 100 if is_first else self.seconds[batch]

    models = {"slow": Model([0.01, 0.02, 0.9]), "fast": Model([0.003, 0.001, 0.002])}
    medians = median_latencies_ms(models, dict.fromkeys(models, range(3)), 0, recorder)
    assert medians == pytest.approx({"slow": 20, "fast": 2})

    start = clock[0]
    median_latencies_ms({"fast": models["fast"]}, {"fast": [0]}, 0.3, recorder)
    assert clock[0] - start == pytest.approx(7 + 0.3, abs=0.01)


def test_long_calls_take_turns_one_by_one(recorder):
    calls = []

    def model(name):
        return SimpleNamespace(adapt=str, infer=lambda _: (calls.append(name), time.sleep(0.055)))

    median_latencies_ms(
        {name: model(name) for name in "ab"}, dict.fromkeys("ab", "xy"), 0, recorder
    )
    assert "".join(calls) == "aabb" + "abab" * 3


def test_only_short_calls_are_repeated_and_share_the_cost_of_a_new_shape(recorder, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(latency, "time", SimpleNamespace(perf_counter=lambda: clock[0]))

    def model(seconds):
        shapes = [None]

        def infer(shape):
            clock[0] += seconds + (0.004 if shape != shapes[-1] else 0)
            shapes.append(shape)

        return SimpleNamespace(adapt=str, infer=infer)

    models = {"short": model(0.002), "long": model(0.1)}
    timed = latency.timings_ms(models, dict.fromkeys(models, "xy"), 0, recorder, repeats=4)
    found = {name: latency.mean_of_medians(passes) for name, passes in timed.items()}
    assert found == pytest.approx({"short": 3, "long": 104})
