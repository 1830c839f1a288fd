import itertools
import time
from types import SimpleNamespace

import numpy as np
import pytest

from runner.measure import latency
from runner.measure.latency import median_latencies_ms


class Batch(int):
    """Stands for a batch with this many values."""

    def values(self):
        return [np.zeros(self)]


def batches(count):
    return list(map(Batch, range(count)))


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(latency, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    return now


def test_models_take_turns_on_the_same_batches(recorder, monkeypatch):
    calls = []
    monkeypatch.setattr(latency, "LEAD_IN_MS", 0)

    class Model:
        def __init__(self, name):
            self.adapt = lambda batch: batch
            self.infer = lambda batch: calls.append((name, batch))

    medians = median_latencies_ms(
        {name: Model(name) for name in "ab"}, dict.fromkeys("ab", batches(16)), 0, recorder
    )
    assert set(medians) == {"a", "b"}
    del calls[:2]  # which show how many batches fit in the time limit
    turns = [name for name, _ in itertools.groupby(name for name, _ in calls)]
    assert turns == ["a", "b"] * 6  # a warm-up and two passes, of two turns each
    seen = {name: [batch for caller, batch in calls if caller == name] for name in "ab"}
    assert seen["a"] == seen["b"] == list(range(16)) * 3


def test_the_latency_is_the_median_of_the_calls_after_the_warm_up(recorder, monkeypatch, clock):
    seen = set()
    monkeypatch.setattr(latency, "LEAST_LIMIT_SECONDS", 1e6)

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
    medians = median_latencies_ms(models, dict.fromkeys(models, batches(3)), 0, recorder)
    assert medians == pytest.approx({"slow": 20, "fast": 2})

    start = clock[0]
    median_latencies_ms({"fast": models["fast"]}, {"fast": batches(1)}, 0.3, recorder)
    assert clock[0] - start == pytest.approx(2 * 7 + 0.3, abs=0.01)


def test_long_calls_take_turns_one_by_one(recorder):
    calls = []

    def model(name):
        return SimpleNamespace(adapt=str, infer=lambda _: (calls.append(name), time.sleep(0.055)))

    median_latencies_ms(
        {name: model(name) for name in "ab"}, dict.fromkeys("ab", batches(2)), 0, recorder
    )
    assert "".join(calls) == "ab" + "aabb" + "abab" * 3


def test_only_short_calls_are_repeated_and_share_the_cost_of_a_new_shape(recorder, clock):
    def model(seconds):
        shapes = [None]

        def infer(shape):
            clock[0] += seconds + (0.004 if shape != shapes[-1] else 0)
            shapes.append(shape)

        return SimpleNamespace(adapt=str, infer=infer)

    models = {"short": model(0.002), "long": model(0.1)}
    timed = latency.timings_ms(models, dict.fromkeys(models, batches(2)), 0, recorder, repeats=4)
    found = {name: latency.mean_of_medians(passes) for name, passes in timed.items()}
    assert found == pytest.approx({"short": 3, "long": 104})


def taking(seconds, clock, seen):
    def infer(batch):
        clock[0] += seconds
        seen.append(batch)

    return SimpleNamespace(adapt=int, infer=infer)


@pytest.mark.parametrize("seconds_a_call", [0.02, 0.3, 1])
def test_slow_models_are_timed_on_fewer_batches_within_the_limit(recorder, clock, seconds_a_call):
    seen = []
    models = {name: taking(seconds_a_call, clock, seen) for name in "ab"}
    found = median_latencies_ms(models, dict.fromkeys(models, batches(200)[::-1]), 2, recorder)
    assert found == pytest.approx(dict.fromkeys("ab", 1000 * seconds_a_call))
    assert 2 <= clock[0] <= 10
    assert np.mean(seen) == pytest.approx(100, abs=2)  # the usual size of all the batches
    assert "of 200 batches are timed" in recorder.all("note", "text")[0]


def test_fewer_batches_keep_a_cascades_share_of_early_rows(recorder, clock):
    is_early = [number % 4 > 0 for number in range(200)]
    models = {"model": taking(1 / 6, clock, [])}
    places = latency.affordable_places(models, {"model": batches(200)}, 2.01, recorder, is_early)
    assert (len(places), sum(is_early[place] for place in places)) == (20, 15)


def test_a_small_model_is_timed_as_fast_as_it_runs_alone(recorder, clock):
    """Here its first ten calls after another model's take three times as long."""
    callers = []

    def model(seconds, cold_calls):
        def infer(batch):
            is_cold = any(caller != seconds for caller in callers[-cold_calls:])
            clock[0] += seconds * (3 if is_cold else 1)
            callers.append(seconds)

        return SimpleNamespace(adapt=int, infer=infer)

    models = {"large": model(0.002, 1), "small": model(0.0003, 10)}
    timed = latency.timings_ms(models, dict.fromkeys(models, batches(32)), 0, recorder)
    found = {name: latency.mean_of_medians(passes) for name, passes in timed.items()}
    assert found == pytest.approx({"large": 2, "small": 0.3})
