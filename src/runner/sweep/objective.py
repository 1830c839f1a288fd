"""What a job gives back to a Hydra sweeper."""

from runner.core.errors import JobError, suggest
from runner.core.result import Result


def objective_values(
    result: Result, objective: str | list[str] | None
) -> float | list[float] | None:
    """Raises for a job that has none to give, which a sweeper counts as a failed trial."""
    if not objective:
        return None
    if result.status != "finished":
        raise JobError(result)
    names = [objective] if isinstance(objective, str) else objective
    for name in names:
        if name not in result.metrics:
            # Every other trial would end the same way.
            hint = suggest(name, result.metrics)
            raise SystemExit(f"Error: The objective {name} is not a metric of this job. {hint}")
    values = [float(result.metrics[name]) for name in names]
    return values if len(values) > 1 else values[0]
