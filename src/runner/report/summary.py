"""The table and the notes that end a job."""

from collections.abc import Callable

from rich import box
from rich.console import Console
from rich.table import Column, Table

from runner.config import Config
from runner.core.files import short_name
from runner.records.result import (
    ANSWERS_FILE,
    BASELINE_FOLDER,
    CHANGES_FILE,
    CLASSES_FILE,
    PAGE_FILE,
    RESULT_FILE,
    TO_LABEL_FILE,
    TORCH_FOLDER,
    Metrics,
    Result,
    own_figures,
)
from runner.report.advice import next_step
from runner.report.figures import (
    TIMING_NOISE,
    Scale,
    against_faster_baseline,
    f32_is_faster,
    metric_drop,
    metric_title,
    metric_value,
    metric_words,
    scale_of,
    speed_verdict,
)
from runner.report.plugins import algorithms_of, wording_of
from runner.report.points import tuning_note

# Static shapes cost memory and serving code, so only a clear gain is recommended.
WORTH_STATIC_SHAPES = 1.1
THRESHOLD_TITLES = {"coverage": "Rows accepted", "accepted_error": "Errors among them"}


def print_summary(console: Console, result: Result, config: Config, ui_command: str | None) -> None:
    headings, *lines = comparison(result)
    table = Table(*(Column(one, overflow="fold") for one in headings), box=box.SIMPLE_HEAD)
    for line in lines:
        table.add_row(*line)
    console.print(table, soft_wrap=False)
    for note in notes(result, config):
        console.print(note)
    for code, warning in zip(result.warning_codes, result.warnings, strict=True):
        console.print(f"Warning: {warning} [{code}]", style="yellow")
    if verdict := gate_verdict(result):
        console.print(" ".join(verdict), style="bold")
    for remark in filter(None, [next_step(result, config), demo_notice(result, config)]):
        console.print(remark, style="yellow")
    console.print(f"\nModel:    {result.model_folder}")
    if (result.folder / TORCH_FOLDER).is_dir():
        console.print(f"Torch:    runner.load({str(result.folder)!r})")
    form = config.backend.name
    places = {} if form == TORCH_FOLDER else {form: form}
    places |= {"Baseline": BASELINE_FOLDER, "Answers": ANSWERS_FILE, "Classes": CLASSES_FILE}
    places |= {"Changes": CHANGES_FILE, "To label": TO_LABEL_FILE}
    places |= {"Report": PAGE_FILE, "Result": RESULT_FILE}
    for title, name in places.items():
        if (result.folder / name).exists():
            console.print(f"{title + ':':<9} {result.folder / name}")
    console.print(f"MLflow:   {ui_command}")


def gate_verdict(result: Result) -> list[str]:
    """Returns the verdict, and then the reasons to doubt it."""
    doubts = result.facts.gate_doubts
    if result.status == "gate_failed":
        return ["The gate failed.", *(doubts or ())]
    if doubts is not None:
        return ["The gate passed.", *doubts]
    return [] if result.is_the_reference else ["No gate was set, so no limit was checked."]


def notes(result: Result, config: Config) -> list[str]:
    if result.is_the_reference:
        return _notes_on_one_model(result, config)
    return [
        *origin_notes(result),
        *_quality_notes(result),
        *filter(None, [tuning_note(result)]),
        *_training_rows_notes(result),
        *result.facts.findings,
        *wording_of(result).notes(result, config),
        *_early_notes(result),
        *_compression_notes(result, config),
        *_cpu_notes(result, config),
        *_runtime_notes(result, config),
    ]


def _notes_on_one_model(result: Result, config: Config) -> list[str]:
    own = result.model_copy(deep=True)
    own.keep_own_figures()
    notes = [
        *_quality_notes(own),
        *wording_of(own).notes(own, config),
        *_early_notes(own),
        *_compression_notes(own, config),
    ]
    if "quality" not in own.metrics:
        notes.append("The rows have no labels, so this model has no quality of its own.")
    return [*notes, *_training_rows_notes(result), *_runtime_notes(own, config)]


def _training_rows_notes(result: Result) -> list[str]:
    if not result.facts.unknown_training_rows:
        return []
    return [
        "No list of the model's training rows lies beside it, so they cannot be left out. If this "
        "data has some of them, the scores are too high."
    ]


def recommends_static_shapes(result: Result) -> bool:
    return result.metrics.get("static_speedup", 0) > WORTH_STATIC_SHAPES


def demo_notice(result: Result, config: Config) -> str | None:
    if config.data.path or config.data.id:
        return None
    return wording_of(result).demo_notice


def comparison(result: Result) -> list[list[str]]:
    """Returns the headings and the rows of the table that sets a model beside its baseline."""
    if result.is_the_reference:
        return _table_of_one_model(result)
    metrics = against_faster_baseline(result.metrics)
    own = result.facts.task_metrics
    title = "This model" if result.facts.saved_model else "Compressed"
    table = [["", "Baseline", title, "Change"]]

    def add(title: str, name: str, form: str, change: Callable[[float], str]) -> None:
        """`change` gets the model's figure over the baseline's."""
        if name in metrics:
            before, after = metrics[f"baseline_{name}"], metrics[name]
            table.append([title, format(before, form), format(after, form), change(after / before)])

    def quicker(share: float) -> str:
        return speed_verdict(1 / share)

    for name in (name for name in metrics if name.startswith(tuple(own))):
        if (before := metrics.get(f"baseline_{name}")) is not None:
            after, (higher, is_fraction) = metrics[name], scale_of(result, name)
            drop = before - after if higher else after - before
            drop /= 1 if is_fraction else max(before, 1e-12)
            values = (metric_value(value, is_fraction) for value in (before, after))
            cells = [*values, _change(drop, metric_drop(abs(drop), is_fraction), higher)]
            if higher and max(before, after) > 1:  # no fraction, such as lm-eval's BLEU
                cells = [f"{before:.2f}", f"{after:.2f}", _change(drop, f"{abs(drop):.2f}", higher)]
            table.append([metric_title(name), *cells])
    for name, title in THRESHOLD_TITLES.items():
        if {name, f"baseline_{name}"} <= metrics.keys():
            before, after = metrics[f"baseline_{name}"], metrics[name]
            change = f"{100 * (after - before):+z.2f} points" if after != before else "the same"
            table.append([title, f"{before:.2%}", f"{after:.2%}", change])
    add("Size (MB)", "size_mb", ".1f", "{:.0%} of the bytes".format)
    add("Parameters", "parameters", ",", "{:.0%} kept".format)
    if "tokens_per_second" in metrics:
        add("First token (ms)", "first_token_ms", ".1f", quicker)
        add("Tokens a second", "tokens_per_second", ".1f", speed_verdict)
    elif "query_latency_ms" in metrics:
        add("Documents a second", "throughput", ",.1f", speed_verdict)
        add("One query (ms)", "query_latency_ms", ".2f", quicker)
    else:
        add("Mean latency (ms)", "latency_mean_ms", ".2f", quicker)
        add("95th percentile (ms)", "latency_p95_ms", ".2f", quicker)
        add("Rows a second", "throughput", ",.1f", speed_verdict)
    add("Memory (MB)", "serving_memory_mb", ",.0f", "{:.0%} of the memory".format)
    add("Loading (s)", "load_seconds", ".2f", quicker)
    return table


def _table_of_one_model(result: Result) -> list[list[str]]:
    """Returns the comparison's column for the model, which needs some baseline to be made."""
    figures = own_figures(result.metrics)
    twins = {f"baseline_{name}": value for name, value in figures.items()}
    facts = result.facts.without("reference_model")
    twinned = result.model_copy(update={"metrics": figures | twins, "facts": facts})
    return [[title, value] for title, _, value, _ in comparison(twinned)]


def _change(drop: float, amount: str, greater_is_better: bool) -> str:
    if not drop:
        return "the same"
    worse, better = ("drop", "gain") if greater_is_better else ("rise", "fall")
    return f"{worse if drop > 0 else better} of {amount}"


def _change_in_words(drop: float, scale: Scale) -> str:
    amount = metric_drop(abs(drop), scale.is_fraction)
    return f"a {_change(drop, amount, scale.greater_is_better)}" if drop else "no change"


def _interval(metrics: Metrics, name: str, scale: Scale) -> str:
    best, worst = (
        _change_in_words(metrics[f"{name}_drop_{end}"], scale) for end in ("low", "high")
    )
    return f"The 95% interval runs from {best} to {worst}."


def origin_notes(result: Result) -> list[str]:
    if not (student := result.facts.student):
        return []
    return [
        f"This model starts from another checkpoint, {short_name(student)}, which learned from "
        "the baseline. That checkpoint's licence and preprocessor apply."
    ]


def _quality_notes(result: Result) -> list[str]:
    metrics, notes = result.metrics, []
    if "eval_samples" in metrics:
        tokens = metrics.get("eval_tokens")
        units = result.facts.unit_name
        scored = f"{tokens:,} tokens" if tokens else f"{metrics['eval_samples']} {units}"
        notes.append(f"{scored} were scored.")
    if "agreement" in metrics:
        notes.append(wording_of(result).agreement.format(metrics["agreement"]))
    if (metric := result.quality_metric) and "quality_drop_low" in metrics:
        name, scale = metric["name"], scale_of(result)
        if f"baseline_{name}" not in metrics:
            notes.append(
                f"The rows have no labels, so the quality is the {metric_words(name)} with the "
                f"baseline's predictions: {metric_value(metrics['quality'], scale.is_fraction)}."
            )
        change = _change_in_words(metrics["quality_drop"], scale)
        notes.append(f"{metric_title(name)} shows {change}. {_interval(metrics, 'quality', scale)}")
    for name, task in result.facts.lm_tasks.items():
        note = f"{name} is lm-eval's {task.metric} on {task.rows:,} rows."
        scale = scale_of(result, name)
        if f"{name}_drop_low" in metrics and (metrics[name] <= 1 or not scale.greater_is_better):
            note += f" {_interval(metrics, name, scale)}"
        notes.append(note)
    return notes


def _early_notes(result: Result) -> list[str]:
    metrics = result.metrics
    if not (share := metrics.get("early_share")) and (result.facts.cascade or share is None):
        return []
    notes = [f"The first stage answered {share:.1%} of the rows (early_share)."]
    if {"early_latency_ms", "late_latency_ms"} <= metrics.keys():
        notes[0] += (
            f" Such a row takes {metrics['early_latency_ms']:.2f} ms, and any other "
            f"{metrics['late_latency_ms']:.2f} ms."
        )
    notes[0] += " The other rows are no faster than without the first stage."
    if (made_with := result.facts.expected_early_share) is not None:
        notes.append(
            f"When the model was made, the first stage answered {made_with:.1%}. A clear fall "
            "means that this text is unlike the training rows, and the model is slower on it."
        )
    return notes


def _compression_notes(result: Result, config: Config) -> list[str]:
    notes = [note for algorithm in algorithms_of(config) for note in algorithm.notes(result)]
    for kind in ("int4", "nf4", "int8"):
        if layers := result.metrics.get(f"num_{kind}_layers"):
            subject = "1 layer has" if layers == 1 else f"{layers} layers have"
            notes.append(f"{subject} {kind} weights.")
    return notes


def _cpu_notes(result: Result, config: Config) -> list[str]:
    """Says what `export.cpu=this` would gain."""
    facts, notes = result.facts, []
    if count := facts.float_convolutions:
        notes.append(
            f"{count} convolution(s) on small feature maps compute in float, since OpenVINO can "
            "crash on them in int8 on a CPU with AMX."
        )
    if config.export.cpu != "any" or facts.can_saturate is not False:
        return notes
    if not result.metrics.get("num_fake_quantize"):
        return notes
    gain = "may be faster here, which was not timed"
    if speedup := result.metrics.get("this_cpu_speedup"):
        speed = f"about {speedup:.2f}x as fast" if speedup >= 1 + TIMING_NOISE else "no faster"
        gain = f"would be {speed} here"
    notes.append(f"The model is made for any x86 CPU. With export.cpu=this, it {gain}.")
    if facts.cpu_vnni:
        notes[-1] += " Its weights would have 8 bits in place of 7, which can lose less."
    return notes


def _runtime_notes(result: Result, config: Config) -> list[str]:
    metrics, facts, notes = result.metrics, result.facts, []
    if config.runtime.engine != "openvino":
        notes.append(f"Scores and timings are on {config.runtime.engine}. Sizes are the IR's.")
    if facts.min_length:
        notes.append(
            f"The model pads a single row to {facts.min_length} tokens by itself, which "
            "spares OpenVINO most changes of shape."
        )
    is_saved = bool(facts.saved_model)
    if recommends_static_shapes(result):
        # The card of a model that was saved earlier may have no such section.
        guide = "docs/short-rows.md" if is_saved else "the model's README.md"
        notes.append(
            "The table is for the saved model's dynamic shapes. With static shapes, real single "
            f"rows run {speed_verdict(metrics['static_speedup'])}, and {guide} tells how to "
            "use them."
        )
    if "latency_ms" in metrics:
        length, precision = config.benchmark.sequence_length, facts.baseline_precision
        rows = f"{length} {facts.length_unit}" if length else "real rows"
        if facts.prompt_tokens:
            rows = f"a prompt of {facts.prompt_tokens} tokens and {facts.new_tokens} new ones"
        size = facts.timed_batch_size or 1
        threads = "1 thread" if facts.threads == 1 else f"{facts.threads} threads"
        where = f"with {threads}" if (device := config.runtime.device) == "CPU" else f"on {device}"
        how = "with float layers" if is_saved else "running"  # a saved baseline may be quantized
        timing = f"Timed at batch {size} on {rows} {where}, against the baseline {how} in "
        if result.is_the_reference:
            timing = f"Timed at batch {size} on {rows} {where}, with float layers in {precision}."
        elif f32_is_faster(metrics):
            timing += "f32, which is faster on this CPU than OpenVINO's default settings."
        elif precision != "f32" and metrics["speedup_vs_f32"] != metrics["speedup"]:
            timing += f"{precision}, which is faster on this CPU than f32."
        else:
            timing += f"{precision}."
        notes.append(timing)
        if "query_latency_ms" in metrics:
            notes.append("The line for one query is timed at batch 1.")
        if (batch := facts.throughput_batch_size or size) != size:
            notes.append(f"Rows a second are timed on real rows, in batches of {batch}.")
    return notes
