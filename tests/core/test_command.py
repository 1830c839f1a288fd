import subprocess
import sys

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
