"""Where a job goes under Evenhand's own rules with no `nodesortpolicy`, and which devices it gets."""

import random
from collections import Counter

import pytest

from evenhand.engine.index.evenhand.mix import ASKS_KEPT
from evenhand.engine.index.evenhand.stranding import Appraiser
from evenhand.model import messages
from tests.engine.cluster import Cluster, app, on_node, queues_file, release

OWN_RULES = "properties: {scheduling.rules: evenhand}"
NEVER = {"model": ["none"]}  # An ask with this selector waits, and so only adds to the mix.


def start(*nodes, restarting=False, partition=""):
    cluster = Cluster(queues_file(root=OWN_RULES, partition=partition), restarting=restarting)
    cluster.given(*nodes, app("a"))
    return cluster


def machine(node_id, model="x", **capacity):
    return {"kind": "RegisterNode", "nodeID": node_id, "capacity": capacity, "attributes": {"model": model}}


def sharing(node_id, gpus, **capacity):
    """Its GPUs are devices of 1,000 `milli` each."""
    return machine(node_id, milli=1000 * gpus, **capacity) | {"devices": {"milli": gpus}}


def job(key, selector=None, **resource):
    about = {"applicationID": "a", "allocationKey": f"a-{key}", "nodeSelector": selector or {}}
    return {"kind": "Ask", **about, "resource": resource}


def gang(key, count, **resource):
    members = [{"allocationKey": f"a-{key}{rank}", "resource": resource} for rank in range(count)]
    return {"kind": "AskGang", "applicationID": "a", "gangKey": f"a-{key}", "members": members}


def allocations(cluster, *commands):
    """The commands arrive one by one."""
    return [found for command in commands for found in cluster.given(command).of(messages.Allocation)]


def nodes(cluster, *commands):
    return [allocation.node_id for allocation in allocations(cluster, *commands)]


def devices(cluster, *commands):
    return [(found.node_id, *found.devices["milli"]) for found in allocations(cluster, *commands)]


def on(node_id, key, **resource):
    return job(key, **resource) | {"requiredNode": node_id}


# Whole nodes and whole devices stay free


@pytest.mark.parametrize("gpu", [{}, {"gpu": 1}])
def test_small_jobs_leave_a_whole_node_free(gpu):
    whole = {"vcore": 64, "memory": "512Gi", **dict.fromkeys(gpu, 8)}
    cluster = start(machine("n1", **whole), machine("n2", **whole))
    assert nodes(cluster, *[job(n, vcore=1 + n, memory=f"{64 - 8 * n}Gi", **gpu) for n in range(8)]) == ["n1"] * 8
    assert nodes(cluster, job("large", **whole)) == ["n2"]


def test_a_small_job_takes_a_small_node():
    cluster = start(machine("large", gpu=8, vcore=64), machine("small", gpu=2, vcore=16))
    assert nodes(cluster, job(1, gpu=1, vcore=4), job(2, gpu=8, vcore=32)) == ["small", "large"]


def test_a_gang_fills_nodes_one_after_another():
    cluster = start(*[sharing(f"n{n}", 4, vcore=32) for n in range(1, 5)])
    cluster.given(on("n3", "first", milli=2000, vcore=8))
    assert Counter(nodes(cluster, gang("g", 6, milli=1000, vcore=4))) == {"n3": 2, "n1": 4}


def test_shares_fill_a_device_before_they_take_another():
    cluster = start(sharing("n1", 2, vcore=16), sharing("n2", 2, vcore=16))
    shares = [job(n, milli=milli, vcore=1) for n, milli in enumerate([300, 600, 500, 100, 250])]
    assert devices(cluster, *shares) == [("n1", 0), ("n1", 0), ("n1", 1), ("n1", 0), ("n1", 1)]


def test_a_share_goes_to_a_gap_and_not_to_the_fullest_node():
    cluster = start(*[sharing(f"n{n:02}", 4) for n in range(30)])
    cluster.given(*[on(f"n{n // 3:02}", n, milli=1000) for n in range(3 * 29)], on("n29", "half", milli=500))
    assert devices(cluster, job("other", milli=500)) == [("n29", 0)]


def test_a_job_keeps_room_for_the_sizes_that_are_asked_for():
    cluster = start(machine("n1", gpu=8, vcore=64), machine("n2", gpu=8, vcore=64))
    cluster.given(on("n1", 1, gpu=4, vcore=4), on("n2", 2, gpu=3, vcore=3))
    assert nodes(cluster, job(3, gpu=1, vcore=1), job(4, gpu=4, vcore=4), job(5, gpu=4, vcore=4)) == ["n2", "n1", "n2"]


# A GPU keeps the cores and memory that it needs


@pytest.mark.parametrize("common", ["vcore", "memory"])
def test_a_hungry_job_goes_where_the_other_gpus_keep_enough(common):
    cluster = start(machine("lean", gpu=4, **{common: 16}), machine("rich", gpu=4, **{common: 64}))
    usual = [job(n, gpu=1, **{common: 4}) for n in range(7)]
    assert nodes(cluster, usual[0], job("hungry", gpu=1, **{common: 12})) == ["lean", "rich"]
    assert len(nodes(cluster, *usual[1:])) == 6


def test_work_without_a_gpu_takes_cores_that_no_gpu_needs():
    cluster = start(machine("n1", gpu=4, vcore=32), machine("n2", gpu=4, vcore=32))
    cluster.given(on("n1", 1, gpu=3, vcore=20), on("n2", 2, gpu=2, vcore=4), job(3, NEVER, gpu=1, vcore=8))
    assert nodes(cluster, job("etl", vcore=12)) == ["n2"]


def test_cores_are_kept_for_gpus_before_anybody_has_asked_for_one():
    cluster = start(machine("n1", gpu=8, vcore=32), machine("n2", gpu=8, vcore=32))
    assert Counter(nodes(cluster, *[job(n, vcore=8) for n in range(4)])) == {"n1": 2, "n2": 2}


def test_without_gpus_cores_keep_their_memory():
    cluster = start(machine("n1", vcore=16, memory="64Gi"), machine("n2", vcore=16, memory="64Gi"))
    cluster.given(on("n1", 1, vcore=8, memory="32Gi"), on("n2", 2, vcore=7, memory="2Gi"))
    assert nodes(cluster, job(3, vcore=1, memory="30Gi"), job(4, vcore=8, memory="32Gi")) == ["n2", "n1"]
    assert nodes(cluster, job(5, vcore=8, memory="32Gi")) == ["n2"]


# Work without a GPU goes to a GPU node last


@pytest.mark.parametrize("everywhere", [{}, {"disk": 100}])
@pytest.mark.parametrize("scarce", ["gpu", "example.com/fpga"])
def test_work_without_a_gpu_goes_to_a_gpu_node_last(scarce, everywhere):
    cpus = [machine(node_id, vcore=8, **everywhere) for node_id in ("y", "z")]
    cluster = start(machine("accelerated", vcore=64, **{scarce: 2}, **everywhere), *cpus)
    cluster.given(job("first", vcore=1, **{scarce: 1}))
    assert nodes(cluster, *[job(n, vcore=4) for n in range(5)]) == ["y", "y", "z", "z", "accelerated"]


def test_a_gang_without_gpus_takes_only_what_it_must_of_a_gpu_node():
    cluster = start(machine("accelerated", vcore=64, gpu=2), machine("y", vcore=8), machine("z", vcore=8))
    assert Counter(nodes(cluster, gang("g", 5, vcore=4))) == {"y": 2, "z": 2, "accelerated": 1}


def test_a_node_that_gains_gpus_is_then_spared():
    cluster = start(machine("n1", vcore=8), machine("n2", vcore=8))
    assert nodes(cluster, job(1, vcore=1)) == ["n1"]
    cluster.given(on_node("UpdateNode", "n1", capacity={"vcore": 8, "gpu": 1}))
    assert nodes(cluster, job(2, vcore=1)) == ["n2"]


# The mix


def two_models(**options):
    """Best fit alone would give the next job n1."""
    cluster = start(machine("n1", "old", gpu=8, vcore=8), machine("n2", "new", gpu=8, vcore=8), **options)
    cluster.given(on("n2", "new", gpu=1), *[job(f"old{n}", {"model": ["old"]}, gpu=1) for n in range(4)])
    return cluster


@pytest.mark.parametrize("restarting", [False, True])
def test_a_job_that_can_run_anywhere_spares_the_model_that_others_select(restarting):
    assert nodes(two_models(restarting=restarting), job("any", gpu=1)) == ["n2"]


def test_old_asks_are_forgotten():
    cluster = two_models()
    cluster.given(*[job(n, NEVER, gpu=1) for n in range(ASKS_KEPT)])
    assert nodes(cluster, job("any", gpu=1)) == ["n1"]


# Best fit, and other orders


@pytest.mark.parametrize("name", ["gpu", "vcore"])
def test_one_type_is_packed_by_best_fit_with_ties_to_the_smaller_id(name):
    rng, free, held = random.Random(1), {f"n{n:02}": 8 for n in range(20)}, {}
    cluster = start(*[machine(node_id, **{name: 8}) for node_id in rng.sample(list(free), 20)])
    for key in range(100):
        amount = rng.choice([1, 1, 2, 3, 4, 8])
        _, tightest = min((left, node_id) for node_id, left in free.items() if left >= amount)
        assert nodes(cluster, job(key, **{name: amount})) == [tightest]
        free[tightest], held[key] = free[tightest] - amount, (tightest, amount)
        if len(held) > 18:
            node_id, amount = held.pop(ended := rng.choice(list(held)))
            cluster.given(release(f"a-{ended}"))
            free[node_id] += amount


@pytest.mark.parametrize("restarting", [False, True])
def test_of_equally_full_nodes_the_one_with_the_oldest_work_is_filled(restarting):
    cluster = start(machine("n1", gpu=8), machine("n2", gpu=8), restarting=restarting)
    cluster.given(on("n2", "old", gpu=4))
    cluster.wait(60, on("n1", "young", gpu=4))
    assert nodes(cluster, job("next", gpu=1)) == ["n2"]


def test_a_nodesortpolicy_turns_packing_off():
    both = machine("n1", gpu=4, vcore=8), machine("n2", gpu=4, vcore=8)
    cluster = start(*both, partition="nodesortpolicy: {type: fair}")
    assert nodes(cluster, job(1, gpu=1, vcore=1), job(2, gpu=1, vcore=1)) == ["n1", "n2"]


def test_the_hosts_appraised_for_an_ask_do_not_grow_with_the_cluster(monkeypatch):
    rng, appraised, appraise = random.Random(1), [], Appraiser.appraise
    cluster = start(*[sharing(f"n{n}", 4, vcore=32 + n) for n in range(300)])
    cluster.given(*[on(f"n{n}", f"on{n}", milli=rng.randint(1, 600), vcore=1) for n in range(150)])
    monkeypatch.setattr(Appraiser, "appraise", lambda *given: appraised.append(given) or appraise(*given))
    assert len(nodes(cluster, *[job(n, milli=100 + n, vcore=1) for n in range(5)])) == 5
    assert 5 < len(appraised) <= 5 * 40


# Devices


def test_whole_devices_are_given_once_and_given_again_when_freed():
    cluster = start(sharing("n1", 4))
    asks = job(1, milli=400), job(2, milli=2000), job(3, milli=1000)
    assert devices(cluster, *asks) == [("n1", 0), ("n1", 1, 2), ("n1", 3)]
    assert devices(cluster, job(4, milli=1000), release("a-2")) == [("n1", 1)]


def test_a_share_must_fit_one_device():
    cluster = start(sharing("n1", 2))
    assert devices(cluster, job(1, milli=600), job(2, milli=600), job(3, milli=500)) == [("n1", 0), ("n1", 1)]
    assert devices(cluster, release("a-2")) == [("n1", 1)]


def test_more_than_a_device_must_be_a_number_of_whole_ones():
    cluster = start(sharing("n1", 4))
    assert nodes(cluster, job(1, milli=1500)) == []
    assert nodes(cluster, machine("undivided", milli=4000)) == ["undivided"]
