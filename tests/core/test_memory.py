import time

from runner.core.memory import peak_memory


def test_a_peak_belongs_to_the_block_that_made_it():
    with peak_memory() as large:
        held = b"x" * 300_000_000
        time.sleep(0.5)
        del held
    with peak_memory() as small:
        pass
    assert large() - small() > 250
