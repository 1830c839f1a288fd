"""Stages that import no model library, for the tests of signals and processes."""

import time

from runner.plugins import Stage


class Endless(Stage):
    def run(self, job, output):
        job.reporter.note("Waiting for a signal.")
        while True:
            time.sleep(0.05)


class Idle(Stage):
    def run(self, job, output):
        return {}


class Shared(Stage):
    """A cached stage that ends only once both jobs of its sweep have come to it."""

    def settings(self, job):
        (job.folder / "arrived").touch()
        return {}

    def run(self, job, output):
        deadline = time.monotonic() + 300
        while len(list(job.folder.parent.glob("*/arrived"))) < 2:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return {}
