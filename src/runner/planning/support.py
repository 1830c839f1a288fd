"""Which algorithms, tasks and backends go together, from the plugins' own declarations."""

from collections.abc import Iterable, Mapping
from typing import Any

from runner.core.errors import UnsupportedError, UserError, suggest
from runner.plugins import Checkpoint, registry


def check_support(
    algorithms: Mapping[str, Any], backend: str, task: str | None, model: Checkpoint | None = None
) -> None:
    """The task and the model are checked once they are known."""
    model_type = model.model_type if model else None
    for name, algorithm in algorithms.items():
        if task and not takes(algorithm, task):
            others = [
                other
                for other in registry.names("algorithm")
                if takes(registry.load("algorithm", other), task)
            ]
            tasks = [other for other in registry.names("task") if takes(algorithm, other)]
            raise UnsupportedError(
                f"{name} does not work with {task}. Its tasks are: {', '.join(tasks)}. For "
                f"{task}, set algorithm to one of: {', '.join(others)}."
            )
        kind = model.family_name if model and algorithm.needs_family else model_type
        if not _allows(types := _model_types(algorithm), kind):
            raise UnsupportedError(
                f"{name} does not work with {kind}. Its model types are: {', '.join(types)}."
            )
    if problem := _obstacle(algorithms, backend, task, model_type):
        working = working_backends(algorithms, task, model_type)
        advice = _either(working) if working else "No backend takes all of these algorithms."
        raise UnsupportedError(f"{problem} {advice}")


def recognising_tasks(checkpoint: Checkpoint) -> list[str]:
    """Returns the tasks that the checkpoint may be for, with the one to try first at the start."""
    tasks = {name: registry.load("task", name) for name in registry.names("task")}
    found = [name for name, task in tasks.items() if task.recognises(checkpoint)]
    if not found:
        kind = ", ".join(checkpoint.config.get("architectures") or [checkpoint.model_type])
        raise UnsupportedError(
            f"No installed task recognises this checkpoint, a {kind}. If it can do one of these, "
            f"set model.task: {', '.join(tasks)}."
        )
    return sorted(found, key=lambda name: -tasks[name].precedence)


def check_engine(engine: str, backend: str) -> None:
    engines = {name: registry.load("backend", name).engines for name in registry.names("backend")}
    if engine == "openvino" or engine in engines[backend]:
        return
    if working := [name for name, own in engines.items() if engine in own]:
        raise UnsupportedError(
            f"{engine} cannot run the {backend} backend's file. {_either(working)}"
        )
    known = {"openvino"}.union(*engines.values())
    raise UserError(f"runtime.engine={engine} is unknown. {suggest(engine, known)}")


def working_backends(
    algorithms: Mapping[str, Any], task: str | None, model_type: str | None = None
) -> list[str]:
    names = registry.names("backend")
    return [name for name in names if not _obstacle(algorithms, name, task, model_type)]


def table() -> str:
    """Returns the backends for each algorithm and task, as a Markdown table."""
    tasks, backends = registry.names("task"), registry.names("backend")
    rows = [
        ["Algorithm", *(f"`{task}`" for task in tasks), "Model types"],
        ["---"] * (len(tasks) + 2),
    ]
    for name in registry.names("algorithm"):
        algorithm, cells = registry.load("algorithm", name), []
        for task in tasks:
            working = working_backends({name: algorithm}, task) if takes(algorithm, task) else []
            cells.append("all" if working == backends else ", ".join(working) or "none")
        rows.append([f"`{name}`", *cells, ", ".join(_model_types(algorithm) or ["any"])])
    lines = [f"| {' | '.join(row)} |" for row in rows]
    faults = [
        f"- `{name}` does not take {model_type} models: {fault}."
        for name in backends
        for model_type, fault in registry.load("backend", name).blocked.items()
    ]
    return "\n".join([*lines, "", *faults]).strip()


def _obstacle(
    algorithms: Mapping[str, Any], backend: str, task: str | None, model_type: str | None
) -> str | None:
    for name, algorithm in algorithms.items():
        if not _allows(algorithm.backends, backend):
            return f"{name} does not work with the {backend} backend."
        if not _allows(algorithm.backends_by_task.get(task), backend):
            return f"{name} does not take {task} on the {backend} backend."
    plugin = registry.load("backend", backend)
    if task and not takes(plugin, task):
        return f"The {backend} backend does not take {task}."
    if model_type and model_type in plugin.blocked:
        return f"The {backend} backend does not take {model_type}: {plugin.blocked[model_type]}."
    return None


def takes(plugin: Any, task: str) -> bool:
    """Whether an algorithm or a backend takes this task."""
    generative = plugin.takes_generative and not getattr(plugin, "trains", False)
    predictor = registry.load("task", task).predictor_class
    if predictor.graphs and not _takes_several_graphs(plugin):
        return False
    return _allows(plugin.tasks, task) and (generative or not predictor.generates)


def _takes_several_graphs(plugin: Any) -> bool:
    is_backend = hasattr(plugin, "for_several_graphs")
    return bool(plugin.for_several_graphs if is_backend else plugin.takes_several_graphs)


def _model_types(algorithm: Any) -> Any:
    return algorithm.model_types or (registry.names("family") if algorithm.needs_family else None)


def _allows(declared: tuple[str, ...] | None, chosen: str | None) -> bool:
    return declared is None or chosen is None or chosen in declared


def _either(backends: Iterable[str]) -> str:
    return f"Say {' or '.join(f'backend={name}' for name in backends)}."
