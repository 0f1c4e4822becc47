"""A job's environment. It is built from nothing, so that none of the worker's credentials can be in it."""

import json
import os
from typing import Final

from evenhand.model.messages import Allocation
from evenhand.model.quantities import SECOND
from evenhand.model.workers import VARIABLE_PREFIX
from evenhand.worker.accounts import Account
from evenhand.worker.gpus import visible_gpus
from evenhand.worker.machine import is_gpu

_INHERITED: Final = ("PATH", "LD_LIBRARY_PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ")
_MEETING_PORTS: Final = range(20_000, 30_000)  # Below Kubernetes's node ports and those that Linux gives to clients.


def environment(allocation: Allocation, account: Account, address: str) -> dict[str, str]:
    """The ask's own variables may replace the defaults, but not what says which job this is and what it was given."""
    gpus = _gpus(allocation)
    defaults = {
        "PATH": os.defpath,
        **{name: os.environ[name] for name in _INHERITED if name in os.environ},
        "HOME": account.home,
        "USER": account.name,
        "LOGNAME": account.name,
        "PYTHONUNBUFFERED": "1",  # Or a Python job's log would stay empty for long.
    }
    own = {
        tag.removeprefix(VARIABLE_PREFIX): value
        for tag, value in allocation.tags.items()
        if tag.startswith(VARIABLE_PREFIX)
    }
    meeting = _meeting(allocation, address)
    given = {"CUDA_VISIBLE_DEVICES": ",".join(gpus), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # That is NVML's order.
    return defaults | meeting | _for_torchrun(meeting | own, len(gpus)) | own | given | _identity(allocation)


def _gpus(allocation: Allocation) -> list[str]:
    indices = sorted({index for name, indices in allocation.devices.items() if is_gpu(name) for index in indices})
    visible = visible_gpus()
    return [str(index) if visible is None else visible[index] for index in indices]


def _identity(allocation: Allocation) -> dict[str, str]:
    values = {
        "EVENHAND_KEY": allocation.allocation_key,
        "EVENHAND_JOB": allocation.gang.gang_key if allocation.gang else allocation.allocation_key,
        "EVENHAND_APPLICATION": allocation.application_id,
        "EVENHAND_ALLOCATION_ID": allocation.allocation_id,
        "EVENHAND_ATTEMPT": allocation.attempt,
        "EVENHAND_NODE": allocation.node_id,
        "EVENHAND_DEVICES": json.dumps(allocation.devices),
        "EVENHAND_DEADLINE": allocation.ends_by_nano and allocation.ends_by_nano // SECOND,
    }
    return {name: str(value) for name, value in values.items() if value is not None}


def _meeting(allocation: Allocation, address: str) -> dict[str, str]:
    """What `torch.distributed` reads. A single ask is a world of one.

    Each member works the port out alone, from an ID that all know, so that jobs on one node get different ports.
    """
    rank, size, first_id = 0, 1, allocation.allocation_id
    if gang := allocation.gang:
        rank, size, first_id = gang.rank, gang.size, gang.first_allocation_id
        address = gang.first_node_address or gang.first_node_id
    return {
        "RANK": str(rank),
        "NODE_RANK": str(rank),
        "LOCAL_RANK": "0",  # A member sees only its own GPUs.
        "WORLD_SIZE": str(size),
        "MASTER_ADDR": address,
        "MASTER_PORT": str(_MEETING_PORTS[first_id % len(_MEETING_PORTS)]),
    }


def _for_torchrun(meeting: dict[str, str], gpus: int) -> dict[str, str]:
    """`torchrun` takes the defaults of its flags from these."""
    return {
        "PET_NNODES": meeting["WORLD_SIZE"],
        "PET_NODE_RANK": meeting["NODE_RANK"],
        "PET_MASTER_ADDR": meeting["MASTER_ADDR"],
        "PET_MASTER_PORT": meeting["MASTER_PORT"],
        "PET_NPROC_PER_NODE": str(gpus or 1),
    }
