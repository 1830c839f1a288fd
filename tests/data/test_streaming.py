import threading

import pytest

from runner.data.batching import MAX_WORKERS, Stream


def test_a_pass_keeps_the_order_and_makes_only_a_few_ahead(recorder):
    made = []
    stream = Stream(lambda item: made.append(item) or item, range(100)).then(lambda item: -item)
    for number, result in enumerate(stream.tracked(recorder, "Reading")):
        assert result == -number
        assert len(made) <= number + 1 + MAX_WORKERS
    assert recorder.all("progress", "done")[-1] == len(stream) == 100
    assert (stream[7], list(stream[2:4])) == (-7, [-2, -3])


def test_the_next_item_is_made_while_this_one_is_used():
    started = [threading.Event(), threading.Event()]
    results = iter(Stream(lambda event: event.set(), started))
    next(results)
    assert started[1].wait(30)


def test_an_error_reaches_the_reader():
    with pytest.raises(ZeroDivisionError):
        list(Stream(lambda item: 1 / item, [2, 1, 0, 1]))
