"""Packs the delivered model into one file, and measures it."""

import shutil
from pathlib import Path

from runner.job import Job
from runner.plugins import Stage


class Archive(Stage):
    follows = "export"

    def run(self, job: Job, output: Path) -> dict[str, float]:
        archive = shutil.make_archive(str(output / "model"), "zip", job.folder / "model")
        job.reporter.note(f"Packed the model into {archive}.")
        return {"archive_mb": Path(archive).stat().st_size / 1e6}
