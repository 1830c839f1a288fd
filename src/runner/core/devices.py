"""The cores and the OpenVINO devices that this process may use. It imports no torch."""

import os
import re

from runner.core.errors import UserError

COMBINED_DEVICES = ("AUTO", "HETERO", "MULTI", "BATCH")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def check_runtime_device(name: str) -> None:
    """Takes a name such as GPU.1, or one that lists devices, such as AUTO:GPU,CPU."""
    if name == "CPU":
        return
    import openvino

    present = openvino.Core().available_devices
    known = {*present, *(one.partition(".")[0] for one in present)}
    known |= {f"{one}.0" for one in present}
    mode, _, listed = name.partition(":")
    devices = re.sub(r"\(\d+\)", "", listed).split(",") if mode in COMBINED_DEVICES else [name]
    if name != "AUTO" and not all(one in known or one.startswith("-") for one in devices):
        raise UserError(
            f"runtime.device={name} is not available. OpenVINO finds these devices here: "
            f"{', '.join(present)}. Choose one of them, or install the device's driver."
        )
