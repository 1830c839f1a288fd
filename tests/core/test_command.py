import signal
import subprocess
import sys

import pytest

from runner.core.command import interrupts_deferred

PROGRAM = """
import time
from runner.core.command import as_a_command

class Interrupted:
    def __del__(self):
        raise KeyboardInterrupt

with as_a_command(""):
    Interrupted()
    time.sleep(30)
"""


def test_an_interrupt_inside_a_destructor_still_ends_the_command():
    ended = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (130, "")


def test_a_deferred_interrupt_comes_when_its_block_has_ended():
    steps = []
    with pytest.raises(KeyboardInterrupt), interrupts_deferred():
        signal.raise_signal(signal.SIGINT)
        steps.append("ended")
    assert steps == ["ended"]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
