"""Applies the algorithms that do not train, in the order in which they were listed."""

from collections.abc import Callable, Collection, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

from runner import scopes
from runner.core import digests, hardware
from runner.core.memory import free_unused_models, release_mapped_weights
from runner.data.batching import Stream
from runner.job import Job
from runner.measure import parity
from runner.networks.operations import list_operations
from runner.plugins import Compression, Stage
from runner.records.result import Metrics
from runner.training import calibration


class Compress(Stage):
    inputs = ("baseline_export", "convert")

    def settings(self, job: Job) -> Mapping[str, Any]:
        return {
            "algorithms": [_recipe(job), job.family_digest(), digests.of_code(job.task)],
            "calibration": calibration.key(job, job.plan.post_training.values()),
            "probes": parity.Probes(job.model, real=job.plan.rounds_activations).digest(),
            "cpu": hardware.cpu_identity(),
            "device": job.config.device.partition(":")[0],
        }

    def run(self, job: Job, output: Path) -> Metrics:
        backend, algorithms = job.backend, job.plan.post_training.values()
        network = partial(job.load_network, "baseline", "train")

        @cache
        def operations() -> list[scopes.Operation]:
            found = list_operations(network(), job.predictor)
            free_unused_models()
            return found

        def node_names(model: Any, chosen: Collection[scopes.Operation]) -> list[str]:
            nodes = backend.nodes(model)
            if nodes is None:
                return [operation.node for operation in chosen]
            chosen = backend.operations_in(model, chosen)
            return scopes.find_nodes(chosen, operations() if chosen else (), nodes)

        def stored(
            part: Any, name: str, settings: Mapping[str, Any], write: Callable[[Path], None]
        ) -> Path:
            shaped_by = {
                "model": [job.keys[job.latest(*self.inputs)], part],
                "calibration": calibration.key(job, algorithms),
                "cpu": hardware.cpu_identity(),
                "settings": settings,
            }
            return job.stored(name, shaped_by, write)

        def apply(place: int, graph_name: str, graph: Any, adapted: Stream) -> Any:
            compression = Compression(
                backend=job.config.backend.name,
                model_type=job.checkpoint.model_type,
                calibration=adapted.tracked(job.reporter, "Calibrating"),
                example=backend.conversion.example,
                reporter=job.reporter,
                network=network,
                operations=operations,
                node_names=node_names,
                tuning=partial(calibration.tuning, job, algorithms),
                copy=backend.copy,
                stored=partial(stored, [graph_name, _recipe(job)[:place]]),
                task_model=job.model,
                device=job.config.device,
            )
            return list(algorithms)[place].apply(graph, compression)

        batches = calibration.batches(job, algorithms)
        model = backend.load(job.outputs[job.latest(*self.inputs)])
        for place, (name, algorithm) in enumerate(job.plan.post_training.items()):
            inputs = batches.by_row() if algorithm.calibrates_by_row else batches
            with job.reporter.phase(name):
                model = backend.changed(model, inputs, partial(apply, place))
            free_unused_models()
            release_mapped_weights()
        probes = parity.Probes(job.model, real=job.plan.rounds_activations)
        parity.save_expected(probes.comparable(backend.outputs(model, probes.batches)), output)
        backend.save(model, output)
        return {}


def _recipe(job: Job) -> list[Any]:
    return [
        [name, job.config.algorithm[name], digests.of_code(algorithm), algorithm.digest()]
        for name, algorithm in job.plan.post_training.items()
    ]
