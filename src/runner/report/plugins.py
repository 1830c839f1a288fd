"""The task and the algorithms that a finished job ran, which word their own parts of a report."""

from runner.config import Config, parse
from runner.plugins import Algorithm, Wording, registry
from runner.records.result import Result


def wording_of(result: Result) -> Wording:
    """A report may be written where the job's plugins are not installed."""
    if (name := result.facts.task) and name in registry.names("task"):
        return registry.load("task", name).wording
    return Wording()


def algorithms_of(config: Config) -> list[Algorithm]:
    algorithms = []
    for name, values in config.algorithm.items():
        if name in registry.names("algorithm"):
            plugin = registry.load("algorithm", name)
            algorithms.append(plugin(parse(plugin.Settings, values)))
    return algorithms
