"""Finds this machine's NVIDIA GPUs, through the driver's library NVML."""

import os
from pathlib import Path
from typing import Final, NamedTuple

from evenhand.model.errors import EvenhandError

_DRIVER: Final = Path("/dev/nvidiactl")
_WAY_ON: Final = "or give the amounts yourself, such as vcore=64 memory=500Gi gpu=8"


class Gpu(NamedTuple):
    uuid: str
    model: str


def find_gpus() -> list[Gpu]:
    """Those that this process may use, in the order of `visible_gpus`, or else of the PCI bus.

    A machine that has a driver but does not tell its GPUs is an error, or it would quietly join as a CPU node.
    """
    visible = visible_gpus()
    if visible == []:
        return []
    found = _ask_driver()
    return found if visible is None or not found else [_named(found, name) for name in visible]


def visible_gpus() -> list[str] | None:
    """The indices or UUIDs to which `CUDA_VISIBLE_DEVICES` confines this process, if it is set."""
    text = os.getenv("CUDA_VISIBLE_DEVICES")
    if text is None:
        return None
    names = [name.strip() for name in text.split(",") if name.strip()]
    return names[: names.index("-1")] if "-1" in names else names


def _ask_driver() -> list[Gpu]:
    try:
        import pynvml as nvml
    except ImportError:
        if _DRIVER.exists():
            raise EvenhandError(
                f"This machine has NVIDIA's driver. To find its GPUs, install Evenhand's extra `gpu`, {_WAY_ON}."
            ) from None
        return []
    try:
        nvml.nvmlInit()
        try:
            handles = map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount()))
            return [Gpu(nvml.nvmlDeviceGetUUID(handle), nvml.nvmlDeviceGetName(handle)) for handle in handles]
        finally:
            nvml.nvmlShutdown()
    except nvml.NVMLError as error:
        absent = error.value in (nvml.NVML_ERROR_LIBRARY_NOT_FOUND, nvml.NVML_ERROR_DRIVER_NOT_LOADED)
        if absent and not _DRIVER.exists():
            return []
        raise EvenhandError(f"NVIDIA's driver does not tell the GPUs: {error}. Repair it, {_WAY_ON}.") from None


def _named(gpus: list[Gpu], name: str) -> Gpu:
    """CUDA accepts the beginning of a UUID."""
    matches = [gpu for index, gpu in enumerate(gpus) if name == str(index) or gpu.uuid.startswith(name)]
    if len(matches) != 1:
        raise EvenhandError(
            f"CUDA_VISIBLE_DEVICES names {name!r}, which is not one of the GPUs. Correct it, {_WAY_ON}."
        )
    return matches[0]
