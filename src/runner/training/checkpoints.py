"""Saves all that a training run needs to resume as if it had never stopped."""

import json
import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from runner.core import digests
from runner.core.files import filled_aside, remove
from runner.networks.store import restore_network, save_network, save_tensors
from runner.training.hooks import Hooks, Training
from runner.training.monitor import Monitor

FORMAT = 1
PROGRESS_FILE = "progress.json"
STATE_FILE = "training.safetensors"
Tensors = Mapping[str, torch.Tensor]


class Checkpoints:
    """`training.checkpoint_folder` holds the last one, as `step-N`."""

    def __init__(self, training: Training, hooks: Sequence[Hooks], monitor: Monitor) -> None:
        self._training, self._hooks, self._monitor = training, hooks, monitor
        self._saved_at = time.monotonic()
        self.last_step = 0
        root = training.checkpoint_folder
        for folder in root.glob("step-*") if root else ():
            progress = _read_progress(folder)
            if progress is None:
                training.reporter.note(f"The checkpoint {folder} is damaged, so it is not used.")
            elif progress["step"] > self.last_step:
                self.last_step, self._last, self._progress = progress["step"], folder, progress

    def save_if_due(self, steps_done: int, *, ends_epoch: bool) -> None:
        root, seconds = self._training.checkpoint_folder, self._training.settings.checkpoint_seconds
        if root is None or seconds is None:
            return
        if not ends_epoch and time.monotonic() - self._saved_at < seconds:
            return
        place = root / f"step-{steps_done}"
        remove(place)  # a damaged one
        with filled_aside(place) as aside:
            save_network(self._training.network, aside)
            save_tensors(self._state(), aside / STATE_FILE)
            progress = {"format": FORMAT, "step": steps_done, "history": self._monitor.history}
            (aside / PROGRESS_FILE).write_text(json.dumps(progress | {"digest": _digest(aside)}))
        for older in set(root.iterdir()) - {place}:
            shutil.rmtree(older)
        self._saved_at = time.monotonic()

    def restore(self) -> None:
        training, device = self._training, self._training.device
        restore_network(training.network, self._last)
        training.refresh_optimizer()
        state = load_file(self._last / STATE_FILE)
        for name, extra in training.extras.items():
            extra.data.copy_(state[f"extras/{name}"])
        for name, parameter in training.parameters().items():
            if moments := _under(f"optimizer/{name}", state, device):
                training.optimizer.state[parameter] = moments
        for number, hook in enumerate(self._hooks):
            hook.restore(_under(f"hooks/{number}", state, device))
        torch.set_rng_state(state["random/cpu"])
        if device.type == "cuda":
            torch.cuda.set_rng_state(state["random/cuda"], device)
        self._monitor.replay(self._progress["history"])
        training.reporter.send({"kind": "reused", "name": "checkpoint"})
        training.reporter.note(f"Resuming at step {self.last_step} of {training.total_steps}.")

    def _state(self) -> dict[str, torch.Tensor]:
        training = self._training
        groups: dict[str, Any] = {"extras": training.extras}
        groups["random"] = {"cpu": torch.get_rng_state()}
        if training.device.type == "cuda":
            groups["random"]["cuda"] = torch.cuda.get_rng_state(training.device)
        for name, parameter in training.parameters().items():
            groups[f"optimizer/{name}"] = training.optimizer.state.get(parameter, {})
        for number, hook in enumerate(self._hooks):
            groups[f"hooks/{number}"] = hook.state()
        return {
            f"{group}/{name}": tensor.detach().contiguous()
            for group, tensors in groups.items()
            for name, tensor in tensors.items()
        }


def _under(group: str, state: Tensors, device: torch.device) -> dict[str, torch.Tensor]:
    # Copies, since the file is deleted at the next checkpoint.
    return {
        key.removeprefix(f"{group}/"): tensor.to(device, copy=True)
        for key, tensor in state.items()
        if key.startswith(f"{group}/")
    }


def _digest(folder: Path) -> str:
    """Hashes the content, since a power cut can leave a file of the right size full of zeros."""
    return digests.of_files(file for file in folder.iterdir() if file.name != PROGRESS_FILE)


def _read_progress(folder: Path) -> dict[str, Any] | None:
    try:
        progress: dict[str, Any] = json.loads((folder / PROGRESS_FILE).read_text())
        whole = progress["format"] == FORMAT and progress["digest"] == _digest(folder)
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return progress if whole else None
