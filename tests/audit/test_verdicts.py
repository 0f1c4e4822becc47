"""`why` works from history and the engine from its own state. On random runs they must give the same verdicts."""

import random
import re
from collections import Counter

from evenhand.audit import questions as q
from evenhand.audit.why.restraints import CANDIDATES, PROTECTED, SHIELDED, TAKEABLE
from evenhand.engine import Engine, State
from evenhand.engine.decide.yunikorn.attempt import PreemptionAttempt
from evenhand.engine.decide.yunikorn.victims import VictimCache
from evenhand.engine.rules import claims, guarantees, laws
from evenhand.engine.rules.fit import suits, why_unsuited
from evenhand.engine.rules.victims import protection_from_required
from evenhand.model.commands import Delivery
from evenhand.model.quantities import SECOND
from evenhand.simulation import Simulation
from evenhand.wire.json import parse_command
from tests.audit.scripts import app, ask, configure, node, queue
from tests.engine.cluster import on_node, release
from tests.engine.worlds import World
from tests.history import runs

SEEDS = range(14)


def crowded_run(seed, partition):
    rng = random.Random(seed)
    world, outcomes = World(rng), []
    text = world.config_text().replace('"placementrules"', f'"name": "{partition}", "placementrules"')
    engine = Engine(State(), partition, text)

    def step(second, commands):
        outcomes.append(engine.step(second * SECOND, [Delivery(parse_command(each)) for each in commands]))

    step(0, world.population() + world.gang(2, hard=False))
    for second in range(1, 30):
        ending = [release(key) for key, live in engine.state.asks.items() if live.ending and rng.random() < 0.1]
        change = [on_node("UpdateNode", rng.choice(world.nodes), **world.node_change())] if second % 9 == 0 else []
        step(second, ending + change + (world.asks(rng.choice(world.apps), 2) if second < 22 else []))
    return engine, outcomes


def engines_verdicts(engine, waiting):
    """By the engine's own reckoning of the room under each maximum."""
    state, index, found = engine.state, engine.decider.index, Counter()
    for host in state.nodes.values():
        if not suits(host, waiting):
            continue
        need = PreemptionAttempt(VictimCache(index), waiting, index.class_of(waiting)).need_on(host)
        for other in host.allocations.values():
            if waiting.spec.required_node:
                found[PROTECTED.get(protection_from_required(waiting, other), CANDIDATES)] += 1
            else:
                otherwise = SHIELDED if claims.firmly_shielded(host, waiting) else CANDIDATES
                found[PROTECTED.get(laws.protection(need, other, state.now), otherwise)] += 1
    return found


def told_verdicts(text):
    patterns = {
        why: re.sub(r"\\{\w+\\}", r"[\\w.]+", re.escape(why))
        for why in (*PROTECTED.values(), CANDIDATES, SHIELDED, TAKEABLE)
    }
    return {why: int(found[1]) for why, pattern in patterns.items() if (found := re.search(rf"(\d+) {pattern}", text))}


def test_why_gives_the_engines_verdicts_on_nodes_and_victims(history):
    seen = Counter()
    for seed in SEEDS if not history.database.postgresql else SEEDS[:2]:
        engine, outcomes = crowded_run(seed, partition := f"verdicts{seed}")
        run = history.record(partition, outcomes)
        for waiting in [live for live in engine.state.asks.values() if not live.node][::3]:
            (life,) = run.answer(q.Why(waiting.key, limit=1, outlook=False)).lives
            told = next(step.waiting for step in reversed(life.steps) if step.waiting)
            if told.nodes_ruled_out and not waiting.spec.required_node:
                unsuited = Counter(filter(None, (why_unsuited(host, waiting) for host in engine.state.nodes.values())))
                assert unsuited.items() <= told.nodes_ruled_out.items(), (seed, waiting)
                assert sum(told.nodes_ruled_out.values()) == len(engine.state.nodes)
                seen.update(unsuited)
            if told.no_preemption == "NO_VICTIMS":
                verdicts = engines_verdicts(engine, waiting)
                assert told_verdicts(told.no_preemption_text) == verdicts, (seed, waiting)
                seen.update(verdicts)
    assert len(seen) >= (1 if history.database.postgresql else 10), seen


def engines_verdicts_by_its_own_rules(index, job):
    """From the index's pools, rooms, claims and running jobs. It leaves out the work that is already leaving."""
    job_class, found = job.job_class, {}
    entitled, optional = index.waiting.is_entitled(job_class), job_class.leaf.policy.optional_preemption
    asking = guarantees.Asking(
        index.state, job.first, job_class.total, index.quotas.claimed, index.state.now, entitled, optional
    )
    ((demand, _),) = job_class.shape.parts
    for host in index.hosts.slots.of(demand.pool):
        short = demand.size.short_in(host.layout.usable(host.soon)) or demand.size.types
        for victim, _ in index.running.on(host):
            verdict = asking.verdict(victim, short, ())
            if found.get(victim) in (None, PROTECTED["NOTHING_NEEDED"]):
                found[victim] = TAKEABLE if isinstance(verdict, guarantees.Ground) else PROTECTED[verdict]
    return Counter(found.values())


def test_why_gives_the_engines_verdicts_under_its_own_rules(history):
    seen = Counter()
    for seed in range(1 if history.database.postgresql else 4):
        simulation, outcomes, expected = (
            Simulation(runs.script(runs.random_job_commands(seed)), until=200 * SECOND),
            [],
            [],
        )
        for number, outcome in enumerate(simulation):
            outcomes.append(outcome)
            index = simulation.engine.decider.index
            if number % 15 == 0:
                for job in list(dict.fromkeys(index.waiting.job_of.values()))[::6]:
                    hosts = index.hosts.of.values()
                    unsuited = Counter(filter(None, (why_unsuited(host.node, job.first) for host in hosts)))
                    planned = {
                        plan.job.first.spec.gang_key or plan.job.first.key for plan in index.plans.by_ask.values()
                    }
                    key = job.first.spec.gang_key or job.first.key
                    expected.append(
                        (outcome.time, key, unsuited, planned, engines_verdicts_by_its_own_rules(index, job))
                    )
        run = history.record(f"own-verdicts{seed}", outcomes)
        for time, key, unsuited, planned, verdicts in expected:
            (life,) = run.answer(q.Why(key, time, limit=1, outlook=False)).lives
            step = next(step for step in reversed(life.steps) if step.waiting)
            told = step.waiting
            assert (life.plan is not None) == (key in planned) and {
                plan.allocation_key for plan in told.plans
            } <= planned
            if step.code == "NO_ROOM":
                assert unsuited.items() <= told.nodes_ruled_out.items(), (seed, time, key)
                seen.update(told.nodes_ruled_out.keys())
                if told.no_preemption == "NO_VICTIMS":
                    counts = told_verdicts(told.no_preemption_text)
                    counts.pop(PROTECTED["LEAVING"], None)
                    assert counts == verdicts, (seed, time, key)
                    seen.update(verdicts.keys())
    assert len(seen) >= (4 if history.database.postgresql else 9), seen


def test_work_of_a_leaf_that_shares_the_asks_guarantee_is_no_candidate(history):
    script = [
        configure(queue("org", queue("a"), queue("b"), guaranteed=8)),
        node("n1", 4),
        app("first", "org.b"),
        ask("first", "running", 4),
        app("second", "org.a"),
        ask("second", "k", 2),
    ]
    (life,) = history.play(script).answer(q.Why("k")).lives
    assert told_verdicts(life.steps[-1].waiting.no_preemption_text) == {PROTECTED["SHARED_GUARANTEE"]: 1}
