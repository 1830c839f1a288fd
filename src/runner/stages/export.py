"""Writes the job's `model/`, and measures the files in it."""

import shutil
from pathlib import Path

from runner.job import Job
from runner.measure import parity
from runner.plugins import Stage
from runner.result import MODEL_FOLDER, Metrics


class Export(Stage):
    inputs = ("baseline_export", "convert", "compress")

    def run(self, job: Job, output: Path) -> Metrics:
        from runner.measure import graph
        from runner.measure.runtime import EXACT, Runtime, read_ir

        source, baseline = job.outputs[job.latest(*self.inputs)], job.outputs["baseline_export"]
        model = job.folder / MODEL_FOLDER
        aside = job.folder / f".scratch-{MODEL_FOLDER}"
        aside.mkdir(exist_ok=True)
        job.backend.export(source, aside)
        job.task.save_preprocessor(aside)
        shutil.copyfile(baseline / "config.json", aside / "config.json")
        shutil.rmtree(model, ignore_errors=True)
        aside.rename(model)

        found = list(map(Runtime(read_ir(model), EXACT).logits, parity.probes(job.task)))
        # Every link from torch to the delivered file, and the baseline's own.
        gaps = [
            parity.Gap.load(baseline),
            parity.Gap.load(job.outputs[job.latest("baseline_export", "convert")]),
            parity.Gap.between(parity.load_expected(source), found),
        ]
        size, baseline_size = graph.size_mb(model), graph.size_mb(baseline)
        return graph.count_ops(model) | {
            "size_mb": size,
            "baseline_size_mb": baseline_size,
            "compression_ratio": baseline_size / size,
            "export_max_abs_diff": max(gap.absolute for gap in gaps),
            "export_max_rel_diff": max(gap.relative for gap in gaps),
        }
