"""Writes the job's `model/` and `torch/`, and measures the files in them."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from runner.job import Job
from runner.measure import parity
from runner.plugins import Stage
from runner.result import MODEL_FOLDER, NOT_APPLIED_FILE, TORCH_FOLDER, Metrics


class Export(Stage):
    inputs = ("baseline_export", "convert", "compress")

    def run(self, job: Job, output: Path) -> Metrics:
        from runner.measure import graph
        from runner.measure.runtime import EXACT, Runtime, read_ir
        from runner.models.store import count_masks

        source, baseline = job.outputs[job.latest(*self.inputs)], job.outputs["baseline_export"]
        converted = job.outputs[job.latest("baseline_export", "convert")]
        model = job.folder / MODEL_FOLDER
        with _written_aside(model) as aside:
            job.backend.export(source, aside)
            job.task.save_preprocessor(aside)
            shutil.copyfile(converted / "config.json", aside / "config.json")
        # Where only the IR was compressed, the torch model would be just the baseline.
        if job.plan.training or not job.plan.post_training:
            with _written_aside(job.folder / TORCH_FOLDER) as aside:
                network = job.outputs[job.latest("baseline", "train")]
                shutil.copytree(network, aside, dirs_exist_ok=True)
                job.task.save_preprocessor(aside)
                if later := list(job.plan.post_training):
                    (aside / NOT_APPLIED_FILE).write_text(json.dumps(later))

        found = list(map(Runtime(read_ir(model), EXACT).logits, parity.probes(job.task)))
        # Every link from torch to the delivered file, and the baseline's own.
        gaps = job.export_gaps = [
            *parity.load_gaps(baseline),
            *parity.load_gaps(converted),
            parity.Gap.between(parity.load_expected(source), found),
        ]
        size, baseline_size = graph.size_mb(model), graph.size_mb(baseline)
        return graph.count_ops(model) | {
            "num_binary_masks": count_masks(job.folder / TORCH_FOLDER),
            "size_mb": size,
            "baseline_size_mb": baseline_size,
            "compression_ratio": baseline_size / size,
            "export_max_abs_diff": max(gap.absolute for gap in gaps),
            "export_max_rel_diff": max(gap.relative for gap in gaps),
        }


@contextmanager
def _written_aside(folder: Path) -> Iterator[Path]:
    aside = folder.with_name(f".scratch-{folder.name}")
    aside.mkdir(exist_ok=True)
    yield aside
    shutil.rmtree(folder, ignore_errors=True)
    aside.rename(folder)
