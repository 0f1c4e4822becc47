"""What a worker finds on its machine. NVML is a stand-in, since the tests have no GPU."""

import os
import sys

import pynvml
import pytest

from evenhand.model.errors import EvenhandError
from evenhand.worker import gpus, machine

CARDS = [("GPU-aa11", "NVIDIA A100"), ("GPU-ab22", "NVIDIA A100"), ("GPU-cc33", "NVIDIA T4")]


@pytest.fixture(autouse=True)
def driver(monkeypatch, tmp_path):
    """Three GPUs. The result is the driver's device file."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpus, "_DRIVER", tmp_path / "nvidiactl")
    calls = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: len(CARDS),
        "nvmlDeviceGetHandleByIndex": CARDS.__getitem__,
        "nvmlDeviceGetUUID": lambda card: card[0],
        "nvmlDeviceGetName": lambda card: card[1],
    }
    for name, call in calls.items():
        monkeypatch.setattr(pynvml, name, call)
    gpus._DRIVER.touch()
    return gpus._DRIVER


def fail_with(monkeypatch, code):
    def fail():
        raise pynvml.NVMLError(code)

    monkeypatch.setattr(pynvml, "nvmlInit", fail)


def test_without_amounts_it_finds_cores_memory_and_gpus():
    found = machine.describe({}, {}, {"rack": "r1"})
    assert 0 < found.capacity["vcore"] <= os.cpu_count()
    assert found.capacity["memory"] > 2**28
    assert (found.capacity["gpu"], found.devices) == (3, {"gpu": 3})
    assert found.attributes == {"gpu.model": "NVIDIA A100, NVIDIA T4", "rack": "r1"}


def test_given_amounts_are_all_that_it_offers_and_each_gpu_is_a_device():
    assert machine.describe({"gpu": "8"}, {}, {}) == ({"gpu": 8}, {"gpu": 8}, {})
    assert machine.describe({"gpu-milli": "2000"}, {"gpu-milli": 2}, {}).devices == {"gpu-milli": 2}


def test_the_tightest_limit_of_its_cgroups_counts(monkeypatch, tmp_path):
    (tmp_path / "unit/inner").mkdir(parents=True)
    files = {"own": "0::/unit/inner", "unit/cpu.max": "50000 100000", "unit/inner/cpu.max": "max 100000"}
    for name, text in (files | {"memory.max": "2000000", "unit/inner/memory.max": "3000000"}).items():
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_OWN_CGROUP", tmp_path / "own")
    assert machine.describe({}, {}, {}).capacity == {"vcore": 0.5, "memory": 2_000_000, "gpu": 3}


@pytest.mark.parametrize(("visible", "found"), [("2, 0", [2, 0]), ("GPU-ab", [1]), ("", []), ("1,-1,2", [1])])
def test_it_keeps_to_its_own_visible_gpus(monkeypatch, visible, found):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert gpus.find_gpus() == [CARDS[index] for index in found]
    with pytest.raises(EvenhandError, match=f"CUDA_VISIBLE_DEVICES names {len(found)}"):
        machine.describe({"gpu": "3"}, {}, {})


@pytest.mark.parametrize("visible", ["3", "GPU-a"])
def test_a_visible_gpu_that_is_unknown_or_ambiguous_is_named(monkeypatch, visible):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with pytest.raises(EvenhandError, match=visible):
        gpus.find_gpus()


def test_a_machine_without_a_driver_has_no_gpus(monkeypatch, driver):
    driver.unlink()
    fail_with(monkeypatch, pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)
    assert machine.describe({}, {}, {}).capacity.keys() == {"vcore", "memory"}
    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert gpus.find_gpus() == []


def test_a_gpu_machine_never_joins_quietly_without_its_gpus(monkeypatch):
    fail_with(monkeypatch, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
    with pytest.raises(EvenhandError, match="Driver Not Loaded"):
        gpus.find_gpus()
    monkeypatch.setitem(sys.modules, "pynvml", None)
    with pytest.raises(EvenhandError, match="extra `gpu`"):
        gpus.find_gpus()
