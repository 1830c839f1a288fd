"""Stages that import no model library, for the tests of signals and processes."""

import time

from runner.plugins import Stage


class Endless(Stage):
    def run(self, job, output):
        job.reporter.note("Waiting for a signal.")
        while True:
            time.sleep(0.05)
