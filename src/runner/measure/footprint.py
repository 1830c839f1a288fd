"""A saved model's memory and time to load, in a process that has nothing else loaded."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from runner.config import RuntimeConfig
from runner.core.errors import RunnerError
from runner.core.files import scratch_folder
from runner.plugins import Inputs
from runner.records.result import IR_FILE, Metrics
from runner.runtime import ports
from runner.runtime.openvino import input_shapes, properties, read_ir

PROGRAM = Path(__file__).with_name("load_alone.py")


def footprint(folder: Path, settings: RuntimeConfig, row: Inputs, scratch_parent: Path) -> Metrics:
    """Returns `load_seconds`, and `serving_memory_mb` once the model has answered the row."""
    with scratch_folder(scratch_parent) as scratch:
        arrays: Any = ports.feed(input_shapes(read_ir(folder)), row)
        np.savez(inputs := scratch / "inputs.npz", **arrays)
        arguments = [folder / IR_FILE, settings.device, json.dumps(properties(settings)), inputs]
        command = [sys.executable, "-P", *map(str, [PROGRAM, *arguments])]
        ended = subprocess.run(command, capture_output=True, text=True, check=False)
    if ended.returncode:
        raise RunnerError(
            f"The model in {folder} does not run in a process of its own (status "
            f"{ended.returncode}): {ended.stderr.strip()[-300:]} If memory ran out, say "
            "benchmark.serving=false."
        )
    return dict(json.loads(ended.stdout.splitlines()[-1]))
