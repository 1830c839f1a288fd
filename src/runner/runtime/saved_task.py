"""Finds the task that a saved model is for."""

from runner.checkpoints import heads
from runner.core.errors import UserError
from runner.planning.support import recognising_tasks
from runner.plugins import Checkpoint
from runner.runtime.ports import POOLED
from runner.runtime.saved_model import SavedModel

EMBEDDER_OUTPUTS = {POOLED, "last_hidden_state"}


def stated_task(saved: SavedModel, checkpoint: Checkpoint) -> str | None:
    """Returns the model's task if its files leave no doubt."""
    if saved.origin:
        return saved.origin.task
    for graph in saved.graphs:
        if any(EMBEDDER_OUTPUTS & port.get_names() for port in saved.read(graph).outputs):
            return "text_embedding"
    possible = recognising_tasks(checkpoint)
    return possible[0] if len(possible) == 1 else None


def task_without_data(saved: SavedModel, checkpoint: Checkpoint) -> str:
    """Several tasks recognise a model with one output, and here no data can settle which."""
    if task := stated_task(saved, checkpoint):
        return task
    if heads.is_cross_encoder(checkpoint):
        return "reranking"
    if checkpoint.config.get("class_names"):
        return "text_classification"
    if checkpoint.config.get("problem_type") == "regression":
        return "text_regression"
    raise UserError(
        f"Cannot tell what the output of {checkpoint.name} means. Say model.task=reranking, "
        "text_regression or text_classification."
    )
