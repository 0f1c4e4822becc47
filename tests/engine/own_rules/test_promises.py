"""What must come of whole runs, over random trees and jobs. `EVENHAND_TEST_SEEDS=0-9999` runs more of them."""

import json
import random
from collections import Counter

import pytest

from evenhand.model import facts
from evenhand.model.quantities import SECOND
from tests.engine.cluster import app, ask, node
from tests.engine.own_rules.referee import can_place, job_of, room
from tests.engine.own_rules.runs import Run
from tests.engine.own_rules.worlds import OPTIONS, World, gang
from tests.support.seeds import seeds

SEEDS = seeds(25)


def population(world):
    return [{**command, "completingTimeout": 10**6} if "user" in command else command for command in world.population()]


def arrivals(world, count, until, **fields):
    times = sorted(world.rng.choice([0, round(world.rng.uniform(0, until))]) for _ in range(count))
    return [{"at": at, **world.job(world.rng.choice(world.apps), **fields)} for at in times]


def flat_config(leaves, **properties):
    root = {"name": "root", "submitacl": "*", "properties": {"scheduling.rules": "evenhand", **properties}}
    return json.dumps({"partitions": [{"queues": [{**root, "queues": leaves}]}]})


def preemption_comes_to_rest(seed):
    """No job ever ends, and victims always wait again. The referee sees to the rest: victims are lawful, none could
    have been spared, and at no instant does an entitled job wait past its delay while plain victims exist."""
    world = World(random.Random(seed), plain=True)
    jobs = arrivals(world, count=14, until=60, requeue=10**6, timeLimit=None)
    run = Run(world.config_text(), [*population(world), *jobs], until=5_000, confirm_after=world.rng.choice([0, 1, 3]))
    assert all(time < 1_000 for time, _ in run.preemptions)
    for time, claim in run.of(facts.Claimed):
        assert any(time <= start < time + 3.001 for start in run.starts[claim.allocation_key]), f"{claim} is in vain"
    return run.referee.seen


def every_job_that_fits_runs(seed):
    world = World(random.Random(seed), plain=True)
    jobs = [job | {"runFor": world.rng.randint(1, 60)} for job in arrivals(world, count=16, until=100)]
    config = json.loads(world.config_text().replace('"maxapplications": 1', '"maxapplications": 0'))
    config["partitions"][0].pop("limits", None)
    run = Run(json.dumps(config), [*population(world), *jobs], until=10**5)
    rooms = {own: room(own) for own in run.state.nodes.values()}
    for left in run.state.asks.values():
        job = job_of(left)
        assert not left.node and not (can_place(job, rooms) and run.referee.within_maxima(job)), f"{left} never ran"
    return run.referee.seen


def backfill_delays_no_plan(seed):
    """Every job has a limit and the same priority, and nobody has a guarantee, so a plan yields to none."""
    rng = random.Random(seed)
    leaves = [{"name": name} for name in "abc"]
    commands = [
        node(f"n{n}", rng.choice([4, 8]), **rng.choice([{}, {"devices": {"gpu": 4}}])) for n in range(rng.randint(2, 5))
    ]
    commands += [app(name, completingTimeout=10**6) for name in "abc"]
    for number, at in enumerate(sorted(rng.randrange(200) for _ in range(25))):
        key, gpus, limit = f"{rng.choice('abc')}-{number}", rng.choice([1, 2, 4]), rng.randint(5, 120)
        terms = {"at": at, "timeLimit": limit, "runFor": rng.choice([limit, rng.randint(1, limit), 1000])}
        commands.append(
            ask(key, gpus, **terms) if rng.random() < 0.6 else gang(key, [gpus] * rng.randint(2, 4), **terms)
        )
    run = Run(flat_config(leaves), commands, until=10**5, confirm_after=0)
    plans, seen = {}, Counter()
    for time, fact in run.facts:
        if type(fact) is facts.Planned:
            plans[fact.allocation_key] = fact.seniority
            if fact.seniority == min(plans.values()):
                seen["promise"] += 1
                assert run.starts[fact.allocation_key][0] <= max(time, fact.starts / SECOND), f"{fact} is delayed"
        elif type(fact) is facts.Allocated:
            seen["backfill"] += fact.allocation_key not in plans and bool(plans)
            plans.pop(fact.allocation_key, None)
    return seen


def wide_job_runs_amid_a_stream(seed):
    """The stream alone would keep the cluster full for ever, and its queues and users always have the lower share."""
    rng = random.Random(seed)
    most = rng.choice([{}, {"gpu": 12}])
    leaves = [
        {
            "name": "a",
            "resources": {"max": most},
            "properties": {"application.sort.policy": rng.choice(["fifo", "fair"])},
        }
    ]
    leaves += [{"name": "b"}]
    options = {name: value for name, value in OPTIONS.items() if name != "fairshare.halflife" and rng.random() < 0.2}
    commands = [*(node(f"n{n}") for n in range(4)), *(app(name, completingTimeout=10**6) for name in ("a1", "a2", "b"))]
    commands.append(ask("a2-service", 4, nodeID="n0"))
    limits = rng.choice([[None], [30], [None, 30, 1000]])
    for at in range(400):
        if at == 20:
            commands.append(rng.choice([ask("a2-wide.0", 4, at=at), gang("a2-wide", [4, 4], at=at)]))
        key = f"{rng.choice(['a1', 'b'])}-{at}"
        commands.append(ask(key, rng.choice([1, 1, 2]), at=at, runFor=rng.randint(5, 20), timeLimit=rng.choice(limits)))
    run = Run(flat_config(leaves, **options), commands, until=400, judged=False)
    assert run.starts["a2-wide.0"]
    return Counter(wide=1)


@pytest.mark.parametrize("seed", [2891, 3040, 4392], ids=["quota", "node", "device"])
def test_a_claim_does_not_wait_for_the_victims_of_a_later_one(seed):
    assert preemption_comes_to_rest(seed)["allocation"]


def test_an_entitled_gang_is_not_starved_by_other_entitled_jobs():
    """The stream stays within its guarantee, so it is never a victim, and would never leave two nodes empty."""
    leaves = [{"name": name, "resources": {"guaranteed": {"gpu": 8}}} for name in "ab"]
    commands = [*(node(f"n{n}") for n in range(3)), app("a"), app("b", completingTimeout=10**6)]
    for at in range(600):
        commands += [gang("a-wide", [4, 4], at=at)] * (at == 20) + [ask(f"b-{at}", at=at, runFor=6.5)]
    assert Run(flat_config(leaves), commands, until=600, judged=False).starts["a-wide.0"]


@pytest.mark.parametrize(
    ("scenario", "happenings"),
    [
        (preemption_comes_to_rest, {"GUARANTEE", "WITHIN_QUEUE", "needed", "entitled"}),
        (every_job_that_fits_runs, {"gang", "plan", "TIME_LIMIT"}),
        (backfill_delays_no_plan, {"promise", "backfill"}),
        (wide_job_runs_amid_a_stream, {"wide"}),
    ],
)
def test_promise(scenario, happenings):
    seen = Counter()
    for seed in SEEDS:
        print("seed", seed)
        seen += scenario(seed)
    assert happenings <= set(seen)
