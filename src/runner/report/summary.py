"""The table and the notes that end a job."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from runner.config import Config
from runner.core.result import (
    ANSWERS_FILE,
    MODEL_FOLDER,
    RESULT_FILE,
    TORCH_FOLDER,
    Metrics,
    Result,
)
from runner.report.figures import (
    against_faster_baseline,
    f32_is_faster,
    metric_change,
    metric_title,
    metric_value,
    speed_verdict,
)

DEMO = (
    "This was a demo on the bundled sample of model-labelled text, so its quality says nothing "
    "about your task. For real data add data.path=FOLDER, or a hub set with data=."
)
PROSE_DEMO = (
    "This ran on the bundled sample, a few pages of model-written text. To calibrate and score on "
    "text like yours, add data.path=FILE or data=wikitext2."
)


def print_summary(console: Console, result: Result, config: Config, ui_command: str | None) -> None:
    console.print(_table(result), soft_wrap=False)
    for line in (
        *_quality_notes(result),
        *result.environment.get("findings", ()),
        *_compression_notes(result.metrics, result.environment),
        *_runtime_notes(result, config),
    ):
        console.print(line)
    for code, warning in zip(result.warning_codes, result.warnings, strict=True):
        console.print(f"Warning: {warning} [{code}]", style="yellow")
    if not (config.data.path or config.data.id):
        console.print(PROSE_DEMO if "eval_tokens" in result.metrics else DEMO, style="yellow")
    console.print(f"\nModel:   {result.folder / MODEL_FOLDER}")
    if (result.folder / TORCH_FOLDER).is_dir():
        console.print(f"Torch:   runner.load({str(result.folder)!r})")
    if (form := result.folder / config.backend.name).is_dir() and form.name != TORCH_FOLDER:
        console.print(f"{form.name + ':':<8} {form}")
    if "similarity" in result.metrics:
        console.print(f"Answers: {result.folder / ANSWERS_FILE}")
    console.print(f"Result:  {result.folder / RESULT_FILE}")
    console.print(f"MLflow:  {ui_command}")


def _table(result: Result) -> Table:
    metrics = against_faster_baseline(result.metrics)
    own = result.environment.get("task_metrics", {})
    table = Table("", "Baseline", "Compressed", "Change", box=box.SIMPLE_HEAD)

    def add(title: str, name: str, form: str, change: str) -> None:
        values = (metrics[key] for key in (f"baseline_{name}", name))
        table.add_row(title, *(format(value, form) for value in values), change)

    for name in (name for name in metrics if name.startswith(tuple(own))):
        if (before := metrics.get(f"baseline_{name}")) is not None:
            after, higher = metrics[name], own.get(name, True)
            drop = before - after if higher else after / max(before, 1e-12) - 1
            values = (metric_value(value, higher) for value in (before, after))
            table.add_row(metric_title(name), *values, metric_change(drop, higher))
    add("Size (MB)", "size_mb", ".1f", f"{1 / metrics['compression_ratio']:.0%} of the bytes")
    kept = metrics["parameters"] / metrics["baseline_parameters"]
    add("Parameters", "parameters", ",", f"{kept:.0%} kept")
    if "tokens_per_second" in metrics:
        first = metrics["baseline_first_token_ms"] / metrics["first_token_ms"]
        add("First token (ms)", "first_token_ms", ".1f", speed_verdict(first))
        add("Tokens a second", "tokens_per_second", ".1f", speed_verdict(metrics["speedup"]))
    elif "query_latency_ms" in metrics:
        single = metrics["baseline_query_latency_ms"] / metrics["query_latency_ms"]
        add("Documents a second", "throughput", ",.1f", speed_verdict(metrics["speedup"]))
        add("One query (ms)", "query_latency_ms", ".2f", speed_verdict(single))
    elif "latency_ms" in metrics:
        add("Latency (ms)", "latency_ms", ".2f", speed_verdict(metrics["speedup"]))
    return table


def _quality_notes(result: Result) -> list[str]:
    metrics, notes = result.metrics, []
    if "eval_samples" in metrics:
        tokens = metrics.get("eval_tokens")
        units = result.environment.get("unit_name", "rows")
        scored = f"{tokens:,} tokens" if tokens else f"{metrics['eval_samples']} {units}"
        notes.append(f"{scored} were scored.")
    if "agreement" in metrics:
        notes.append(f"The models agree on {metrics['agreement']:.1%} of the predictions.")
    if (metric := result.quality_metric) and "quality_drop_low" in metrics:
        name, higher = metric["name"], metric["greater_is_better"]
        ends = [metric_change(metrics[f"quality_drop_{end}"], higher) for end in ("high", "low")]
        if f"baseline_{name}" not in metrics:
            notes.append(
                f"The rows have no labels, so the quality is the {name} with the baseline's "
                f"predictions: {metric_value(metrics['quality'], higher)}."
            )
        first, last = ends if higher else reversed(ends)
        notes.append(f"With 95% confidence, {name} changed by {first.split()[0]} to {last}.")
    if "kl_divergence" in metrics:
        notes.append(f"The KL divergence from the baseline is {metrics['kl_divergence']:.4f}.")
    if "similarity" in metrics:
        notes.append(
            f"The answers to {metrics['similarity_prompts']} prompts have a similarity of "
            f"{metrics['similarity']:.3f} to the baseline's."
        )
    return notes


def _compression_notes(metrics: Metrics, environment: dict[str, Any]) -> list[str]:
    notes = []
    if "sparsity" in metrics:
        fate = (
            "removed"
            if environment.get("structured_sparsity", True)
            else "zero. The zeros stay in place, so expect no speed-up or smaller file from them"
        )
        notes.append(f"{metrics['sparsity']:.1%} of the targeted linear weights are {fate}.")
    for kind in ("int4", "nf4", "int8"):
        if layers := metrics.get(f"num_{kind}_layers"):
            subject = "1 layer has" if layers == 1 else f"{layers} layers have"
            notes.append(f"{subject} {kind} weights.")
    if (recipe := environment.get("weight_recipe")) and not recipe["mode"].startswith("int8"):
        shown = [f"{key}={recipe[key]}" for key in ("mode", "group_size", "ratio")]
        shown += [key for key, value in recipe.items() if value is True]
        notes.append(f"The recipe was {', '.join(shown)}.")
    for number, (scope, target) in enumerate(environment.get("activation_targets", ())):
        measured = metrics[f"activation_sparsity/{number}"]
        notes.append(f"{measured:.1%} of the inputs of {scope} are zero (target {target:.0%}).")
    if "activation_sparsity" in metrics:
        notes.append("No runtime gains from zeros in activations yet, so expect no speed-up.")
    if "tuning_drop" in environment:
        notes.append(
            f"{len(environment['float_layers'])} module(s) were left in float, for a drop of "
            f"{environment['tuning_drop']:.4f} on {environment['tuning_rows']} training rows."
        )
    return notes


def _runtime_notes(result: Result, config: Config) -> list[str]:
    metrics, environment, notes = result.metrics, result.environment, []
    if "kv_cache_precision" in environment and config.runtime.precision != "f32":
        notes.append(
            f"The runtime kept its KV cache in {environment['kv_cache_precision']}, and may round "
            "activations on the fly. runtime.precision=f32 turns both off."
        )
    if config.runtime.engine != "openvino":
        notes.append(f"Scores and timings are on {config.runtime.engine}. Sizes are the IR's.")
    if "latency_ms" in metrics:
        length, precision = config.benchmark.sequence_length, environment["baseline_precision"]
        rows = f"{length} {environment['length_unit']}" if length else "real rows"
        if "prompt_tokens" in environment:
            rows = "a prompt of {prompt_tokens} tokens and {new_tokens} new ones".format(
                **environment
            )
        size = environment.get("timed_batch_size", 1)
        exact = "f32 with an exact KV cache" if "prompt_tokens" in environment else "f32"
        timing = (
            f"Timed at batch {size} on {rows} with "
            f"{environment['threads']} threads, against the baseline running in "
        )
        if f32_is_faster(metrics):
            timing += f"{exact}, which is faster on this CPU than OpenVINO's default settings."
        elif metrics["speedup_vs_f32"] != metrics["speedup"]:
            timing += f"{precision}, which is faster on this CPU than {exact}."
        else:
            timing += f"{precision}."
        notes.append(timing)
    return notes
