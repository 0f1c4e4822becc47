"""Gangs, attempts and maintenance in the audit's answers."""

import json

import pytest

from evenhand.audit import Refused
from evenhand.audit import questions as q
from evenhand.audit.answers import Drain, Plan, Quarantine
from evenhand.audit.queries.asks import listing
from evenhand.audit.queries.scope import open_scope
from evenhand.audit.queries.shares import Claim, divide
from evenhand.history import Database
from evenhand.history.migrate import migrate
from evenhand.model.quantities import SECOND
from evenhand.simulation import simulate
from tests.audit.scripts import OWN, app, ask, change, configure, drain, gang, lines, node, queue, release, remove_node
from tests.history.support import fill

# The gang borrows all three nodes. One member finishes at 10 s, the rest are preempted at 50 s, and it runs again.
PREEMPTED = [
    configure(queue("a", guaranteed=8), queue("b"), properties=OWN),
    *(node(f"n{number}", 4) for number in (1, 2, 3)),
    app("borrower", "b", "bob"),
    gang("borrower", "g", 4, 4, 4, requeue=1, timeLimit=600, tags={"project": "x"}),
    release("borrower", "g-0", at=10),
    app("owner", "a", at=20),
    gang("owner", "mine", 4, 4, runFor=20),
]


def codes(life):
    return [step.code for step in life.steps]


def test_a_gang_is_one_job_with_its_members_and_attempts(history):
    run = history.play(PREEMPTED)
    (job,) = run.rows(q.Asks(jobs=True))
    assert (job.allocation_key, job.members, job.attempt, job.state) == ("g", 3, 2, "RUNNING")
    assert (job.resource, sorted(job.node_ids), job.tags) == ({"vcore": 12}, ["n1", "n2", "n3"], {"project": "x"})
    assert (job.time_limit, job.ends_by_nano) == (600, job.allocated_nano + 600 * SECOND)
    assert [row.allocation_key for row in run.rows(q.Asks(jobs=True, ended=True))] == ["mine", "g"]
    members = run.rows(q.Asks(gang="g", ended=True))
    assert sorted((row.attempt, row.rank) for row in members) == [(n, rank) for n in (1, 2) for rank in range(3)]
    assert {row.job_id for row in members} == {job.job_id}
    with pytest.raises(Refused, match="a gang spans nodes"):
        run.answer(q.Asks(jobs=True, node="n1"))


def test_a_gang_is_listed_once_at_every_moment(history):
    run = history.play(PREEMPTED, confirm_after=4)
    states = {5: "RUNNING", 15: "RUNNING", 52: "RELEASING", 60: "WAITING", 90: "RUNNING"}
    for second, state in states.items():
        (job,) = run.rows(q.Asks(jobs=True, ended=True, app="borrower", at=second * SECOND))
        assert (job.state, job.resource, job.ended_nano) == (state, {"vcore": 12}, None)


def test_a_gangs_story_has_a_life_for_each_attempt(history):
    run = history.play(PREEMPTED)
    story = run.answer(q.Why("g"))
    first, second = story.lives
    assert story.of_gang and not run.answer(q.Why("g-1")).of_gang
    assert codes(first) == ["ASKED", "RUNNING", "RELEASING", "PREEMPTED"]
    assert codes(second) == ["REQUEUED", "NO_ROOM", "PLANNED", "RUNNING"]
    assert "a gang of 3 members, with 12 cores in all" in first.steps[0].text
    assert (first.steps[1].until_nano, first.ask.requeued) == (50 * SECOND, True)
    assert "It was preempted for mine of owner" in first.steps[2].text
    assert first.steps[3].text.endswith("It was requeued.")
    assert [member.termination_type for member in first.members] == ["STOPPED_BY_RM", *["PREEMPTED_BY_SCHEDULER"] * 2]
    assert [victim.allocation_key for victim in run.answer(q.Why("mine")).lives[0].victims] == ["g-1", "g-2"]
    assert [life.ask.allocation_key for life in run.answer(q.Why("borrower")).lives] == ["g"]
    assert [codes(life)[-1] for life in run.answer(q.Why("g-0")).lives] == ["RELEASED", "RUNNING"]


def test_a_gangs_key_finds_its_members_events_and_preemptions(history):
    run = history.play(PREEMPTED)
    each = [event for rank in range(3) for event in run.rows(q.Events(key=f"g-{rank}"))]
    assert run.rows(q.Events(key="g")) == sorted(each, key=lambda event: event.sequence) != []
    assert run.rows(q.Preemptions(key="mine")) == run.rows(q.Preemptions(key="g")) == run.rows(q.Preemptions()) != []
    assert ("key", "mine") in [(row.kind, row.name) for row in run.rows(q.Names(text="min"))]


def test_the_loss_of_a_gang_includes_the_member_that_had_finished(history):
    run, lost = history.play(PREEMPTED), pytest.approx(4 * (10 + 50 + 50) / 3600)
    victims = run.rows(q.Preemptions())
    assert [(row.gang_key, row.preemptor_gang_key, row.requeued) for row in victims] == [("g", "mine", True)] * 2
    assert [row.hours_lost["vcore"] for row in victims] == [lost, lost]
    (taking,) = run.rows(q.Takings())
    assert (taking.jobs, taking.victims, taking.rules, taking.hours_lost["vcore"]) == (1, 2, {"GUARANTEE": 2}, lost)
    assert {row.group["rule"]: row.lost for row in run.rows(q.Usage(by="rule"))} == {"GUARANTEE": lost, None: 0}


def test_the_moment_before_a_gang_was_preempted_has_it_running(history):
    run = history.play(PREEMPTED)
    for victim in run.rows(q.Preemptions()):
        waiting = run.answer(q.Why("mine", f"before:{victim.allocation_id}")).lives[0]
        assert (waiting.ask.state, waiting.outlook) == ("WAITING", None)
    at = f"before:{run.rows(q.Preemptions())[0].allocation_id}"
    assert [(row.state, row.reason) for row in run.rows(q.Asks(jobs=True, at=at))] == [
        ("RUNNING", None),
        ("WAITING", "NO_ROOM"),
    ]


def test_listing_a_wide_gang_does_work_in_proportion_to_its_members():
    def steps_to_list(size):
        script = [node("n1", size), node("n2", size), app("x"), gang("x", "g", *[2] * size, requeue=1)]
        with Database("sqlite:///:memory:") as database:
            migrate(database)
            fill(database, simulate(lines([*script, remove_node("n2", at=1)], "default")))
            question, steps = q.Asks(jobs=True, ended=True), []
            with database.read() as connection:
                scope = open_scope(connection, "default", question)
                connection.connection.driver_connection.set_progress_handler(lambda: steps.append(1), 100)
                assert [(row.members, row.attempt) for row in listing(scope, question).rows] == [(size, 2)]
            return len(steps)

    assert steps_to_list(200) < steps_to_list(20) * 15


def test_a_past_moment_has_the_terms_of_its_time(history):
    script = [node("n1", 4), app("x"), ask("x", "k", 1, held=True, timeLimit=60)]
    script += [change("x", "k", priority=5, timeLimit=90, actor="olga", at=10), change("x", "k", held=False, at=20)]
    run = history.play(script)
    then = [run.rows(q.Asks(at=second * SECOND))[0] for second in (5, 15, 25)]
    assert [(row.reason, row.priority, row.time_limit) for row in then] == [
        ("HELD", 0, 60),
        ("HELD", 5, 90),
        (None, 5, 90),
    ]
    assert [step.text for step in run.answer(q.Why("k")).lives[0].steps if step.code == "UPDATED"] == [
        "It was given the priority 5 and given a time limit of 1m 30s by olga.",
        "It was let go.",
    ]


def test_nodes_show_devices_taints_drains_and_quarantines(history):
    script = [
        configure(queue("default"), properties=OWN | {"node.quarantine": "10m"}),
        node("gpus", {"gpu-milli": 4000}, devices={"gpu-milli": 4}, taints=["gpu"]),
        *(node(name, 4) for name in ("bad", "old", "spare")),
        app("x"),
        *(ask("x", f"g{size}", {"gpu-milli": size}, tolerations=["gpu"]) for size in (2000, 250)),
        *(each for key in "abc" for each in (ask("x", key, 1, nodeID="bad"), release("x", key, exitCode=1))),
        ask("x", "late", 1, nodeID="old"),
        drain("old", evictAfter=30, reason="firmware", actor="olga", at=10),
    ]
    run = history.play(script)
    bad, gpus, old, _ = run.rows(q.Nodes(at=20 * SECOND))
    assert (gpus.devices, gpus.taints) == ({"gpu-milli": 4}, ("gpu",))
    assert bad.quarantine == Quarantine(0, 600 * SECOND, "3 jobs in a row failed within a minute of starting")
    assert (old.state, old.drain) == ("READY", Drain(10 * SECOND, 40 * SECOND, "firmware", "olga"))
    assert [row.node_id for row in run.rows(q.Nodes(state="UNSCHEDULABLE"))] == ["bad", "old"]
    assert run.answer(q.Overview()).nodes_unavailable == 2
    detail = run.answer(q.DescribeNode("gpus"))
    assert detail.device_use == {"gpu-milli": (1, 1, 0.25, 0)}
    assert [row.devices for row in detail.allocations] == [{"gpu-milli": (0, 1)}, {"gpu-milli": (2,)}]
    assert [(row.by_queue, row.rules) for row in run.rows(q.Takings())] == [(None, {"DRAIN": 1})]


def test_a_plan_shows_on_its_job_its_nodes_and_the_jobs_that_it_holds_back(history):
    script = [node("n1", 4), node("n2", 4), app("x"), ask("x", "old", 4, timeLimit=600)]
    run = history.play([*script, gang("x", "wide", 4, 4, timeLimit=60), ask("x", "k", 1, timeLimit=900, at=5)])
    plan = run.answer(q.Why("wide")).lives[0].plan
    assert plan == Plan("wide", "root.default", 2 * SECOND, 600 * SECOND, plan.node_ids)
    assert run.answer(q.DescribeNode("n2")).plans == (plan,)
    step = run.answer(q.Why("k")).lives[0].steps[-1]
    assert (step.waiting.plans, step.waiting.nodes_ruled_out) == ((plan,), {"SHORT:vcore": 1, "PLANNED": 1})
    assert "The plan of wide (root.default) keeps n" in step.text and "for its start in 8m 20s" in step.text


def test_queues_show_their_fair_share_and_past_usage(history):
    properties = OWN | {"fairshare.halflife": "50s", "timelimit.max": "1h", "preemption.delay": "1h"}
    script = [configure(queue("a", guaranteed=6), queue("b", guaranteed=2), queue("c", max=1), properties=properties)]
    script += [node("n1", 17), app("first", "b", "bob"), ask("first", "big", 17)]
    for name in "ac":
        script += [app(name, name, at=1), ask(name, f"{name}-wants", 16)]
    run = history.play(script)
    root, a, b, c = run.rows(q.Queues())
    assert [row.fair_share["vcore"] for row in (root, a, b, c)] == [17, 12, 4, 1]
    assert [(row.share, row.past_usage) for row in (root, a, b)] == [(1, None), (0, 0), (8.5, 0.75)]
    detail = run.answer(q.DescribeQueue("root"))
    assert [(each.queue, each.user, each.past_usage, each.present_usage) for each in detail.users] == [
        ("root.b", "bob", 0.75, 1)
    ]
    assert (detail.default_time_limit, detail.max_time_limit) == (3600, 3600)
    assert run.answer(q.Overview()).rules == "evenhand"


@pytest.mark.parametrize(
    ("amount", "claims", "parts"),
    [
        (100, [(0, 10, 1), (0, 20, 1)], [10, 20]),
        (12, [(0, 2, 1), (0, 20, 1), (0, 20, 4)], [2, 2, 8]),
        (12, [(8, 20, 1), (0, 20, 100)], [8, 4]),
        (6, [(8, 20, 8), (4, 20, 4)], [4, 2]),
    ],
)
def test_a_fair_share_is_by_weight_between_the_guarantee_and_the_demand(amount, claims, parts):
    assert divide(amount, [Claim(*claim) for claim in claims]) == parts


def test_the_commands_show_a_gang_as_one_job(history, cli):
    run = history.play(PREEMPTED)
    (line,) = cli(run, "get", "asks").out.splitlines()[2:]
    assert line.startswith("g ") and line.endswith("gang of 3, attempt 2, limit 10m")
    for flags in (["--members"], ["--gang", "g"]):
        assert cli(run, "get", "asks", *flags).out.count(" of g, attempt 2") == 3
    assert [json.loads(line)["rank"] for line in cli(run, "get", "asks", "--json").out.splitlines()] == [1, 2, 0]
    assert json.loads(cli(run, "get", "asks", "--json", "--jobs").out)["members"] == 3
    described = " ".join(cli(run, "describe", "ask", "g").out.split())
    for part in ("Gang: g (RUNNING)", "Attempt: 2 of at most 2", "Members KEY", "g (attempt 1) has ended: PREEMPTED"):
        assert part in described
    assert "its gang g lost 0.12 core-hours, requeued" in cli(run, "preemptions").out
