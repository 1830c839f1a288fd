import time

from runner.core.memory import PeakMemory


def test_a_peak_belongs_to_the_block_that_made_it():
    with PeakMemory() as large:
        held = b"x" * 300_000_000
        time.sleep(0.5)
        del held
    with PeakMemory() as small:
        pass
    assert large.megabytes - small.megabytes > 250
