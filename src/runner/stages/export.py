"""Writes the job's `model/` and the forms that it came from, and measures those files."""

import json
import shutil
from pathlib import Path

import numpy as np

from runner.core import hardware
from runner.core.errors import RunnerError
from runner.core.files import clone_or_copy, filled_aside, scratch_folder
from runner.job import Job
from runner.measure import graph, parity
from runner.measure.padded_length import padded_length
from runner.measure.parity import Gap
from runner.measure.saturation import avoids_int8_kernels, can_saturate, ideal_runtime
from runner.measure.trained_rows import fits_to_rows, save_trained_rows
from runner.networks.store import WEIGHTS_FILE, count_masks
from runner.plugins import Inputs, Stage
from runner.quantization.algorithm import Int8Algorithm
from runner.quantization.small_maps import small_maps_to_float
from runner.quantization.tables import look_up_before_scaling
from runner.records.facts import Facts
from runner.records.origin import Origin
from runner.records.result import (
    BASELINE_FOLDER,
    MODEL_FOLDER,
    NOT_APPLIED_FILE,
    TORCH_FOLDER,
    Metrics,
)
from runner.runtime.openvino import Runtime, read_ir, save_ir
from runner.runtime.padding import pad_single_rows
from runner.runtime.padding_mask import masks_only_padding, simplify_mask
from runner.runtime.saved_model import MAIN_GRAPH, SavedModel
from runner.training.assembly import new_assembly
from runner.training.held_out import HELD_OUT_FILE, set_aside

# In config.json, these name the function that turns a logit into a score.
SCORE_KEYS = ("sentence_transformers", "sbert_ce_default_activation_function", "function_to_apply")

AMX_CRASH = (
    "The linear layers are written as convolutions, which are faster on a CPU without VNNI. "
    "OpenVINO can crash on them on a CPU with AMX, which Xeons have since Sapphire Rapids. For "
    "such a CPU, make the model with export.cpu=any, and leave linear_as_convolution unset."
)
SATURATION = (
    "With these settings, the model's int8 sums can saturate on an x86 CPU without VNNI, which "
    "costs accuracy there. For such a CPU, turn overflow_fix and float_attention on."
)


class Export(Stage):
    inputs = ("baseline_export", "convert", "compress")
    rewrites_tables = True  # so that they stay compressed in memory

    def preflight(self, job: Job) -> None:
        padded_length(job)

    def run(self, job: Job, output: Path) -> Metrics:
        source, baseline = job.outputs[job.latest(*self.inputs)], job.outputs["baseline_export"]
        converted = job.outputs[job.latest("baseline_export", "convert")]
        network, model = job.outputs[job.latest("baseline", "train")], job.folder / MODEL_FOLDER
        with filled_aside(model) as aside:
            job.backend.export(source, aside)
            # Every link from torch to the delivered file, and the baseline's own.
            gaps = job.export_gaps = [
                *parity.load_gaps(baseline),
                *parity.load_gaps(converted),
                *self._check_and_optimize(job, source, aside),
            ]
            for algorithm in job.plan.assembling.values():
                gaps += algorithm.assemble(new_assembly(job, aside, set_aside(job)))
            job.predictor.save(aside)
            _save_config(job, network, aside)
            _describe_origin(job, aside)
            self.add_files(job, aside)
        save_trained_rows(job)
        if job.fine_tunes and not job.config.tuning.only:
            _keep_the_baseline(job)
        if job.backend.kept_in:
            _keep(job, source, job.backend.kept_in)
            _check_with_default_options(job, source, job.folder / job.backend.kept_in)
        # Where only another form was compressed, the torch model would be just the baseline.
        later = [*job.plan.post_training, *job.plan.assembling]
        if job.backend.kept_in != TORCH_FOLDER and (job.plan.training or not later):
            _keep(job, network, TORCH_FOLDER)
        elif job.backend.kept_in == TORCH_FOLDER:
            later = list(job.plan.assembling)
        if later and (job.folder / TORCH_FOLDER).exists():
            (job.folder / TORCH_FOLDER / NOT_APPLIED_FILE).write_text(json.dumps(later))

        return graph.describe(SavedModel(model), SavedModel(baseline)) | {
            "num_binary_masks": count_masks(job.folder / TORCH_FOLDER),
            "export_max_abs_diff": max(gap.absolute for gap in gaps),
            "export_max_rel_diff": max(gap.relative for gap in gaps),
        }

    def further_gaps(
        self, job: Job, runtime: Runtime, probe: Inputs, expected: np.ndarray
    ) -> list[Gap]:
        """Checks the delivered model in other ways, given what it must compute for one batch."""
        return []

    def add_files(self, job: Job, folder: Path) -> None:
        """Adds to the delivered folder what its predictor does not write."""
        return

    def _check_and_optimize(self, job: Job, source: Path, folder: Path) -> list[Gap]:
        has_float_convolutions = _make_safe_to_deploy(
            job, folder, rewrites_tables=self.rewrites_tables
        )
        rounds = job.plan.rounds_activations
        probes = parity.Probes(job.model, real=rounds)
        if job.predictor.graphs:  # the rewrites for speed are for a single graph
            found = probes.comparable(job.backend.outputs(job.backend.load(folder), probes.batches))
            return [Gap.between(parity.load_expected(source), found, has_float_convolutions)]
        runtime = ideal_runtime(ir := read_ir(folder))
        found = probes.comparable(map(runtime.outputs, probes.batches))
        # A plugin's backend runs its IR on int8 kernels even where this check avoids them.
        avoids_kernels = job.config.backend.name != "openvino" and avoids_int8_kernels(ir)
        changes_kernels = rounds and (
            job.backend.kept_in is not None or avoids_kernels or has_float_convolutions
        )
        gaps = [
            Gap.between(parity.load_expected(source), found, crosses_quantizers=changes_kernels)
        ]
        rewriters = [one for one in job.plan.algorithms.values() if one.optimize_ir(ir)]
        if min_length := padded_length(job):
            if masks_only_padding(job.checkpoint.config):
                simplify_mask(ir)
            pad_single_rows(ir, min_length)
        if rewriters or min_length:
            del runtime  # two compiled models would double the peak memory
            with scratch_folder(job.folder) as scratch:
                save_ir(ir, scratch)
                runtime = ideal_runtime(read_ir(scratch))
                after = probes.comparable(map(runtime.outputs, probes.batches))
                gap = Gap.between(found, after, crosses_quantizers=rounds)
                # OpenVINO computes some valid rewrites wrongly, as in Swin v2's int8 convolutions.
                if gap.relative > gap.tolerance(job.config.gate):
                    job.reporter.warn(
                        f"Rewriting the IR for speed put its logits off by {gap.relative:.2g} of "
                        "the largest, so the model is delivered and timed without that rewrite.",
                        "ir_rewrite_skipped",
                    )
                    del runtime
                    runtime = ideal_runtime(read_ir(folder))
                else:
                    gaps.append(gap)
                    if any(isinstance(one, Int8Algorithm) for one in rewriters):
                        job.reporter.warn(AMX_CRASH, "may_crash_with_amx")
                    if min_length:
                        job.reporter.facts(Facts(min_length=min_length))
                    for file in scratch.iterdir():
                        file.replace(folder / file.name)
        return gaps + self.further_gaps(job, runtime, probes.batches[-1], found[-1])


def _save_config(job: Job, network: Path, folder: Path) -> None:
    """A student's outputs are the baseline's, so libraries must make the same scores of them."""
    config = json.loads((network / "config.json").read_bytes())
    for key in SCORE_KEYS if job.model is not job.baseline else ():
        config.pop(key, None)
        if key in job.baseline_checkpoint.config:
            config[key] = job.baseline_checkpoint.config[key]
    config.pop("_name_or_path", None)  # a folder on this machine
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def _describe_origin(job: Job, folder: Path) -> None:
    Origin.of_job(
        job.config.model_dump(mode="json"),
        folder,
        task=job.model.saved_task or job.task_name,
        texts_per_row=job.model.texts_per_row,
        used_training_rows=fits_to_rows(job),
        usual_role=job.model.usual_role,
    ).save()


def _keep_the_baseline(job: Job) -> None:
    """Saves the fine-tuned model as a checkpoint, since the cache may be deleted."""
    source = job.outputs["baseline"]
    with filled_aside(job.folder / BASELINE_FOLDER) as aside:
        job.baseline.predictor.save(aside)
        shutil.copyfile(source / "config.json", aside / "config.json")
        clone_or_copy(source / WEIGHTS_FILE, aside / "model.safetensors")
        if (source / HELD_OUT_FILE).exists():
            shutil.copyfile(source / HELD_OUT_FILE, aside / HELD_OUT_FILE)


def _make_safe_to_deploy(job: Job, folder: Path, *, rewrites_tables: bool) -> bool:
    """Returns whether some convolutions now run in float."""
    if not job.plan.rounds_activations:
        return False
    saved, is_for_any = SavedModel(folder), job.config.export.cpu == "any"
    avoids_amx_crash = is_for_any or hardware.cpu_has_amx()
    # A real row may be much shorter than any that the export is checked on.
    length = max(min(job.predictor.probe_lengths) // 4, 4)
    saturates, convolutions = False, 0
    for name in saved.graphs:
        ir, own = saved.read(name), 0
        saturates |= can_saturate(ir)
        if avoids_amx_crash:
            own = small_maps_to_float(ir, job.predictor.synthetic_inputs(1, length, padded=False))
        tables = look_up_before_scaling(ir) if rewrites_tables and name == MAIN_GRAPH else 0
        if tables or own:
            saved.replace(name, ir)
        convolutions += own
    job.reporter.facts(Facts(can_saturate=saturates))
    if saturates and is_for_any:
        job.reporter.warn(SATURATION, "int8_saturation")
    if avoids_amx_crash:
        job.reporter.facts(Facts(float_convolutions=convolutions))
    return convolutions > 0


def _check_with_default_options(job: Job, source: Path, delivered: Path) -> None:
    """Parity is checked in exact arithmetic, but users get their runtime's optimizations."""
    probes = parity.Probes(job.model, real=job.plan.rounds_activations)
    try:
        found = job.backend.default_outputs(delivered, probes.batches)
    except Exception as error:
        raise RunnerError(
            f"The model in {delivered} does not run with its runtime's default options: "
            f"{' '.join(str(error).split())[:400]} Say backend=openvino."
        ) from error
    if found is not None:
        gap = Gap.between(parity.load_expected(source), probes.comparable(found))
        if gap.relative > parity.QUANTIZED_EXPORT_TOLERANCE:
            job.reporter.warn(
                f"On its own runtime with default options, the model in {delivered.name}/ gives "
                f"logits that are off by {gap.relative:.2g} of the largest. Score it on that "
                "runtime (runtime.engine) before you deploy it there.",
                "runtime_differs",
            )


def _keep(job: Job, source: Path, name: str) -> None:
    with filled_aside(job.folder / name) as aside:
        ours = shutil.ignore_patterns(parity.GAP_FILE, parity.EXPECTED_FILE, HELD_OUT_FILE)
        shutil.copytree(source, aside, ignore=ours, copy_function=clone_or_copy, dirs_exist_ok=True)
        job.predictor.save(aside)
        shutil.copyfile(job.folder / MODEL_FOLDER / "config.json", aside / "config.json")
