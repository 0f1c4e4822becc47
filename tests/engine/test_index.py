"""The index only saves work: how it is tuned, and when it is derived afresh, changes no message."""

import hashlib
import io
import os
import subprocess
import sys
from functools import cache

import pytest

from benchmarks.workloads import churn, mixed
from evenhand.engine import check_invariants
from evenhand.engine.decide.yunikorn import offers, search
from evenhand.engine.index import bitsets
from evenhand.engine.index.yunikorn import index, nodes, order, serving
from evenhand.simulation import Simulation
from evenhand.wire import json, script

WORKLOADS = {"mixed": json.encode_lines(mixed(0.1)), "churn": json.encode_lines(churn(0.04))}


def run(name, after_step=lambda engine, number: None):
    simulation, messages = Simulation(script.read_lines(io.BytesIO(WORKLOADS[name]))), []
    for number, outcome in enumerate(simulation):
        messages += outcome.messages
        after_step(simulation.engine, number)
    return messages


usual = cache(run)


def test_workloads_reserve_and_preempt():
    details = {getattr(message, "event_change_detail", "") for message in usual("mixed")}
    assert {"NODE_RESERVATION", "ALLOC_PREEMPT"} <= details


@pytest.mark.parametrize("name", WORKLOADS)
def test_structures_made_for_large_clusters_decide_the_same(name, monkeypatch):
    expected = usual(name)
    monkeypatch.setattr(bitsets, "_BLOCK_MIN", 2)
    monkeypatch.setattr(bitsets, "_BLOCK_MAX", 2)
    monkeypatch.setattr(bitsets, "_FEW", 0)
    monkeypatch.setattr(index, "_ARRANGED_MAX", 1)
    monkeypatch.setattr(nodes, "_FEW_NODES", 0)
    monkeypatch.setattr(offers, "_WORTH_MEASURING", 1)
    monkeypatch.setattr(order.Order, "PARTS_MAX", 1)
    monkeypatch.setattr(search, "_NODES_AT_ONCE", 1)
    monkeypatch.setattr(serving, "_FAILURES_MAX", 1)
    monkeypatch.setattr(serving, "_FEW_CHILDREN", 1)
    monkeypatch.setattr(serving, "_FEW_SOURCES", 0)
    assert run(name, lambda engine, number: number % 100 or check_invariants(engine)) == expected


@pytest.mark.parametrize("name", WORKLOADS)
def test_fresh_index_finds_nothing_that_the_kept_one_missed(name):
    def start_afresh(engine, number):
        if number % 25 == 0:
            engine.transitions.drop_index()
            assert engine.step(engine.state.now, []).messages == []

    assert run(name, start_afresh) == usual(name)


def test_output_is_the_same_whatever_the_hash_seed():
    expected = hashlib.sha256(json.encode_lines(usual("mixed"))).digest()
    for seed in ("1", "2"):
        command = [sys.executable, "-m", "evenhand", "simulate", "-", "--json"]
        environment = os.environ | {"PYTHONHASHSEED": seed}
        printed = subprocess.run(command, input=WORKLOADS["mixed"], env=environment, capture_output=True, check=True)
        assert hashlib.sha256(printed.stdout).digest() == expected
