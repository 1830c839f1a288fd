"""The benchmark stage for a model that generates text. It opens one baseline at a time."""

from collections.abc import Mapping
from typing import Any, cast

from runner.config import RuntimeConfig
from runner.core.memory import free_unused_models, release_mapped_weights
from runner.job import Job
from runner.measure import engines
from runner.plugins import Engine, Inputs, TaskModel
from runner.records.facts import Facts
from runner.records.result import Metrics
from runner.stages.benchmark import Benchmark, twins
from runner.tasks.text_generation.predictor import Generator
from runner.tasks.text_generation.speed import median_speeds, warm_up

USUAL_PROMPT = 32  # tokens


class TimeGeneration(Benchmark):
    times_single_calls = False
    throughput_unit = "tokens/s"
    opens_models_sparingly = True

    def warm_up(self, job: Job, engine: Engine) -> None:
        warm_up(job.predictor, engine)

    def usual_row(self, model: TaskModel) -> Inputs:
        """A row is a whole window, whose logits would outweigh the model."""
        return {name: array[:, :USUAL_PROMPT] for name, array in super().usual_row(model).items()}

    def time_all(self, job: Job) -> tuple[dict[str, float], Metrics]:
        """Times the model against each form of the baseline in a round of its own."""
        runtimes = self._open(job, "baseline", job.config.runtime)
        job.reporter.facts(Facts(baseline_precision=runtimes["baseline"].precision))
        exact = engines.exact_settings(job, runtimes["baseline"])
        latency, metrics = self.time(job, runtimes)
        del runtimes
        if exact:
            again, figures = self.time(job, self._open(job, "f32", exact))
            # The model ran in both rounds, which shows how the machine's speed has changed.
            drift = latency["model"] / again["model"]
            latency["f32"] = again["f32"] * drift
            for name in (name for name in figures if not name.startswith("f32_")):
                metrics[f"f32_{name}"] = figures[f"f32_{name}"] * metrics[name] / figures[name]
        free_unused_models()
        return latency, metrics

    def _open(self, job: Job, name: str, settings: RuntimeConfig) -> dict[str, Any]:
        free_unused_models()
        # No short input is run here, since the runtime keeps a repacked copy for each length.
        baseline = engines.open_baseline(job, settings)
        release_mapped_weights()
        return {name: baseline, "model": engines.open_model(job)}

    def time(self, job: Job, runtimes: Mapping[str, Any]) -> tuple[dict[str, float], Metrics]:
        """A language model's latency is that of each token after the first."""
        settings, rows = job.config.benchmark, job.timed_batch_size
        generator = cast(Generator, job.predictor)
        # The last new token is never read. A prompt of the model's whole length is truncated.
        new_tokens = min(settings.new_tokens, generator.token_limit // 2)
        room = generator.token_limit - new_tokens + 1
        if settings.sequence_length:
            batch = generator.synthetic_inputs(rows, settings.sequence_length, padded=False)
        else:
            batch = generator.collate([job.model.eval_examples[0]] * rows)
        prompts = {name: array[:, :room] for name, array in batch.items()}
        job.reporter.facts(
            Facts(prompt_tokens=prompts["input_ids"].shape[1], new_tokens=new_tokens)
        )
        speeds = median_speeds(runtimes, prompts, new_tokens, settings.seconds, job.reporter)
        job.reporter.facts(Facts(throughput_batch_size=rows))
        metrics: Metrics = {}
        for name, speed in speeds.items():
            answer_ms = speed.first_token_ms + (new_tokens - 1) * speed.next_token_ms
            figures = {
                "first_token_ms": speed.first_token_ms,
                "tokens_per_second": rows * 1000 / speed.next_token_ms,
                "latency_p95_ms": speed.next_token_p95_ms,
                "throughput": rows * 1000 / answer_ms,
            }
            for figure, value in figures.items():
                metrics |= twins(figure, {name: value})
        return {name: speed.next_token_ms for name, speed in speeds.items()}, metrics

    def throughputs(self, job: Job, runtimes: Mapping[str, Any]) -> dict[str, float]:
        """A search goes by tokens a second, since the length of an answer is arbitrary."""
        latency, _ = self.time(job, runtimes)
        return {name: 1000 * job.timed_batch_size / ms for name, ms in latency.items()}
