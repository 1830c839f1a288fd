"""What this machine's CPU and GPU can do, as torch detects it."""

import platform
from importlib.metadata import version
from typing import Any

from runner.core.devices import usable_cores
from runner.core.errors import UserError


def cpu_has_bf16() -> bool:
    return _cpu_has("avx512_bf16", "amx_bf16", "bf16")


def cpu_is_x86_without_vnni() -> bool:
    return _cpu_has("sse2") and not _cpu_has("avx512_vnni", "avx_vnni")


def cpu_has_amx() -> bool:
    return _cpu_has("amx_int8")


def cpu_gains_from_bf16(name: str, features: list[str]) -> bool:
    """Without AMX, Intel's bf16 products are slower than its f32 ones."""
    fast = {"amx_bf16"} if "Intel" in name else {"avx512_bf16", "bf16"}
    return not fast.isdisjoint(features)


def trains_faster_in_bf16(device: str) -> bool:
    import torch

    if device == "cpu":
        # Only oneDNN has fast bf16 products, and torch for Apple's CPUs comes without it.
        return torch.backends.mkldnn.is_available() and cpu_gains_from_bf16(**cpu_identity())
    with torch.cuda.device(device):
        return torch.cuda.is_bf16_supported(including_emulation=False)


def check_device(device: str) -> None:
    import torch

    found = torch.cuda.device_count()
    if device != "cpu" and (torch.device(device).index or 0) >= found:
        raise UserError(
            f"device={device} was asked for, but torch finds {found or 'no'} CUDA device(s). "
            "Check the driver and CUDA_VISIBLE_DEVICES, or say device=cpu."
        )
    # A device is listed even where this build of torch has no kernels for it.
    try:
        ones = torch.ones(2, 2, device=device)
        (ones @ ones).relu().sum().item()
    except (RuntimeError, AssertionError) as error:
        raise UserError(
            f"torch cannot compute on device={device}: {str(error).strip().splitlines()[0]} "
            "Install a build of torch for this GPU and driver, or say device=cpu."
        ) from error


def use_exact_cuda() -> None:
    """Convolutions on a GPU would otherwise run in TF32, which export parity would notice."""
    import torch

    torch.backends.cudnn.allow_tf32 = False


def cpu_identity() -> dict[str, Any]:
    """Returns the CPU's name and instruction sets, on which OpenVINO's arithmetic depends."""
    import torch

    features = torch.cpu.get_capabilities()
    present = sorted(name for name, value in features.items() if value is True)
    return {"name": features.get("cpu_name", platform.machine()), "features": present}


def describe() -> dict[str, Any]:
    return {
        "runner": version("compression-runner"),
        "python": platform.python_version(),
        "platform": platform.platform(),
        "host": platform.node(),
        "cpu": cpu_identity()["name"],
        "cores": usable_cores(),
        "cpu_bf16": cpu_has_bf16(),
        "cpu_vnni": _cpu_has("avx512_vnni", "avx_vnni"),
    }


def _cpu_has(*features: str) -> bool:
    return any(feature in cpu_identity()["features"] for feature in features)
