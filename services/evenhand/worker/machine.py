"""What this machine offers as a node."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final, NamedTuple

from evenhand.model.errors import Refused
from evenhand.model.quantities import Resource
from evenhand.model.workers import GPU_MODEL_ATTRIBUTE
from evenhand.worker.gpus import find_gpus, visible_gpus

GPU: Final = "gpu"
_CGROUPS: Final = Path("/sys/fs/cgroup")
_OWN_CGROUP: Final = Path("/proc/self/cgroup")


class Machine(NamedTuple):
    capacity: Resource
    devices: dict[str, int]
    attributes: dict[str, str]


def describe(amounts: Mapping[str, str], devices: Mapping[str, int], attributes: Mapping[str, str]) -> Machine:
    """As given, or without any amounts as found. Each `gpu` is a device."""
    capacity, found = (Resource.parse(amounts), {}) if amounts else _find()
    if count := capacity.stored.get(GPU):
        devices = {GPU: count, **devices}
    visible = visible_gpus()
    for name, count in devices.items():
        if is_gpu(name) and visible is not None and count > len(visible):
            raise Refused(f"The node would have {count} of {name}, but CUDA_VISIBLE_DEVICES names {len(visible)}.")
    return Machine(capacity, dict(devices), {**found, **attributes})


def is_gpu(resource_type: str) -> bool:
    """Whether the devices of this type are GPUs, whole or in shares."""
    return resource_type in (GPU, "nvidia.com/gpu") or resource_type.startswith(f"{GPU}-")


def _find() -> tuple[Resource, dict[str, str]]:
    gpus = find_gpus()
    capacity = Resource.of({"vcore": _millicores(), "memory": _memory_bytes(), GPU: len(gpus)}).positive()
    return capacity, {GPU_MODEL_ATTRIBUTE: ", ".join(sorted({gpu.model for gpu in gpus}))} if gpus else {}


def _millicores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([1000 * cores, *(1000 * int(quota) // int(period) for quota, period in _cgroup_limits("cpu.max"))])


def _memory_bytes() -> int:
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([installed, *(int(limit) for [limit] in _cgroup_limits("memory.max"))])


def _cgroup_limits(setting: str) -> Iterator[list[str]]:
    """In a container or a systemd unit, the kernel may allow less than the machine has."""
    lines = _OWN_CGROUP.read_text().splitlines() if _OWN_CGROUP.exists() else []
    for own in (Path(line.removeprefix("0::/")) for line in lines if line.startswith("0::/")):
        for group in (own, *own.parents):
            with suppress(OSError):
                words = (_CGROUPS / group / setting).read_text().split()
                if words[0] != "max":
                    yield words
