"""Parts of the engine by themselves."""

import random
from itertools import permutations, product
from typing import get_args

import pytest
from msgspec.structs import replace

from evenhand.engine import check_invariants
from evenhand.engine.decide.decision import Decision, Placement, Victim, commit
from evenhand.engine.index.bitsets import AmountIndex, MaskedList, slots_in
from evenhand.engine.index.yunikorn.classes import DECIDING_FIELDS, OTHER_FIELDS, class_key
from evenhand.engine.rules.lifecycle import NEXT_STATE
from evenhand.engine.state.errors import BrokenInvariant
from evenhand.engine.state.packing import Lanes
from evenhand.model.commands import ASK_SPEC_FIELDS, Ask, Delivery, spec_of
from evenhand.model.facts import AppState
from evenhand.model.quantities import Resource
from tests.engine.cluster import Cluster, app, ask, node, queues_file

OTHER_VALUES = {
    "application_id": "other", "allocation_key": "other", "resource": Resource.of({"gpu": 7}), "priority": 1,
    "task_group": "other", "placeholder": True, "originator": True, "allow_preempt_self": False,
    "allow_preempt_other": False, "required_node": "n9", "node_selector": {"zone": ("a",)}, "tags": {"a": "b"},
    "time_limit": 5.0, "requeue": 1, "held": True, "after": ("a-0",), "tolerations": ("spot",),
}  # fmt: skip


def test_each_field_of_an_ask_is_classified():
    assert sorted([*DECIDING_FIELDS, *OTHER_FIELDS]) == sorted(ASK_SPEC_FIELDS)


@pytest.mark.parametrize("field", ASK_SPEC_FIELDS)
def test_a_field_parts_classes_if_and_only_if_it_decides(field):
    cluster = Cluster(queues_file())
    cluster.given(app("a"), ask("a-1", taskGroup="workers"))
    state = cluster.engine.state
    usual = state.asks["a-1"].spec
    specs = usual, replace(usual, **{field: OTHER_VALUES[field]})
    first, second = (class_key(state.apps["a"], state.lanes.size(spec.resource), spec) for spec in specs)
    assert (first != second) == (field in DECIDING_FIELDS)


@pytest.mark.parametrize("field", ASK_SPEC_FIELDS)
def test_an_ask_keeps_each_field_of_its_command(field):
    cluster = Cluster(queues_file())
    cluster.given(app("a"), app("other", queue="root.a"), ask("a-0"))
    command = replace(Ask("a", "a-1", Resource.of({"gpu": 1}), task_group="workers"), **{field: OTHER_VALUES[field]})
    cluster.engine.step(cluster.engine.state.now, [Delivery(command)])
    assert spec_of(cluster.engine.state.asks[command.allocation_key].spec) == spec_of(command)


def test_every_state_of_an_application_can_be_reached_and_can_end():
    def reachable(state):
        found = [state]
        for each in found:
            found += [following for following in NEXT_STATE[each].values() if following not in found]
        return set(found)

    assert reachable("NEW") == set(get_args(AppState))
    assert all(reachable(state) & {"COMPLETED", "FAILED"} for state in NEXT_STATE)


@pytest.fixture
def crowded():
    """`b` fills the node, and two asks of `a` that cannot preempt it have examined it."""
    fenced = "{name: b, properties: {priority.policy: fence, priority.offset: '1'}}"
    cluster = Cluster(queues_file(f"{{name: a, resources: {{guaranteed: {{gpu: 4}}}}}}, {fenced}"))
    cluster.given(node("n1", 4, lease=1000), app("a"), app("b"), ask("b-1", 2), ask("b-2", 2))
    cluster.given(ask("a-1", 2), ask("a-2", 2))
    cluster.wait(30, ask("a-3"))
    return cluster.engine


def test_decision_is_committed_whole_or_not_at_all(crowded):
    asks, n1 = crowded.state.asks, crowded.state.nodes["n1"]
    claims = [Placement(asks["a-1"], n1), Placement(asks["a-2"], n1)]
    victims = [Victim(asks["b-1"], "GUARANTEE", asks["a-1"]), Victim(asks["b-2"], "GUARANTEE", asks["a-2"])]
    with pytest.raises(BrokenInvariant, match=r"has no room for Ask\(.a-2"):
        commit(crowded.transitions, Decision(claims=claims, victims=victims[:1]))
    assert crowded.transitions.facts == []
    commit(crowded.transitions, Decision(claims=claims, victims=victims))
    assert [asks[key].claimant.key for key in ("b-1", "b-2")] == ["a-1", "a-2"]


def _search(engine):
    return engine.decider._preemption.search


DAMAGES = {
    "a timer": lambda engine: engine.transitions.timers._heap.clear(),
    "a wake-up": lambda engine: engine.transitions.timers.cancel_wake_ups(),
    "the victims on a node": lambda engine: _search(engine).cache.on(engine.state.nodes["n1"]).pop(),
    "an offer": lambda engine: next(iter(_search(engine)._offers.values()))._reach.set(0, 0),
    "the result of a search": lambda engine: next(iter(_search(engine)._searches.values())).options.update({0: "n1"}),
}


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_invariants_notice_damage(crowded, damage):
    damage(crowded)
    with pytest.raises(BrokenInvariant):
        check_invariants(crowded)


def test_amount_index_agrees_with_a_look_at_each_member():
    rng, lanes = random.Random(1), Lanes()
    index, sizes = AmountIndex(lanes), {}

    def size():
        return lanes.size(
            Resource.of({name: rng.randint(1, 9) << rng.choice([0, 30, 59]) for name in rng.sample("abc", 2)})
        )

    for _ in range(1500):
        slot, asked = rng.randrange(30), size()
        if rng.random() < 0.7:
            sizes[slot] = size()
            index.set(slot, sizes[slot].packed)
        elif rng.random() < 0.1:
            alike = dict.fromkeys(rng.sample(range(30), rng.randint(1, 30)), size())
            sizes |= alike
            index.update({at: each.packed for at, each in alike.items()})
        else:
            sizes.pop(slot, None)
            index.discard(slot)
        assert set(slots_in(index.within(asked.packed))) == {at for at in sizes if not sizes[at].short_in(asked.packed)}
        assert set(slots_in(index.covering(asked))) == {at for at in sizes if not asked.short_in(sizes[at].packed)}


@pytest.mark.parametrize("met", list(permutations("abc")))
def test_amounts_compare_by_the_names_of_their_types_in_whatever_order_those_were_met(met):
    lanes = Lanes()
    for name in met:
        lanes.size(Resource.of({name: 1}))
    amounts = product([0, 1, 2**62], repeat=3)
    packed = [lanes.size(Resource.of(dict(zip("abc", each, strict=True)))).packed for each in amounts]
    assert list(map(lanes.by_names, packed)) == sorted(set(map(lanes.by_names, packed)))
    assert lanes.in_name_order == (sorted(packed) == packed)


def test_masked_list_finds_the_first_item_of_a_mask():
    rng, items, slots = random.Random(2), MaskedList(), {}
    for step in range(3000):
        item = (rng.randrange(600),)
        if item in slots and (later := (item[0] + rng.randint(1, 3),)) not in slots and step % 2:
            old = next(each for each in items if each == item)
            slots[later] = slots.pop(item)
            assert items.first(1 << slots[later])
            items.move(old, later, slots[later])
            assert items.first(1 << slots[later]) == min(each for each in slots if slots[each] == slots[later])
        elif item in slots:
            items.remove(item)
            del slots[item]
        elif step < 2000:
            slots[item] = rng.randrange(200)
            items.add(item, slots[item])
        mask = 1 << rng.randrange(200) | 1 << rng.randrange(200)
        assert items.first(mask) == min((each for each, slot in slots.items() if mask >> slot & 1), default=None)
