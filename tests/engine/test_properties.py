"""Random trees, commands and times. `Follower` and `Referee` judge every step; see those for what must hold."""

from collections import Counter
from itertools import chain

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from tests.engine import worlds
from tests.engine.cluster import Cluster, RivalledCluster, ask, on_node, release, remove_app

SETTINGS = settings(
    max_examples=20,
    stateful_step_count=25,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],  # Shrinking a failure would take many minutes.
    suppress_health_check=list(HealthCheck),
)


class Scheduling(RuleBasedStateMachine):
    seen = Counter()

    @initialize(rng=st.randoms(use_true_random=True))
    def start(self, rng):
        self.world = worlds.World(rng, terms=rng.random() < 0.5)
        self.cluster = RivalledCluster(self.world.config_text())
        self.state = self.cluster.follower.state
        self.cluster.send(*self.world.population())
        self.promptness = rng.choice([0, 0.5, 0.9])
        # Left to itself, Hypothesis seldom gets as far as a crowded cluster.
        self.start_a_gang(hard=False, count=2, pause=1)
        self.ask_for_more(rng.randrange(100), count=12, pause=10)
        for number in range(len(self.world.apps)):
            self.ask_for_more(number, count=2, pause=0)
        self.reconfigure(pause=2)

    def wait(self, pause):
        """Meanwhile the owners confirm requested releases, each with the same chance."""
        for part in (pause / 2, pause / 2):
            self.cluster.wait(part)
            ending = [key for key, live in self.state.asks.items() if live.ending]
            if prompt := [release(key) for key in ending if self.world.rng.random() < self.promptness]:
                self.cluster.given(*prompt)

    def choose(self, number, candidates):
        return candidates[number % len(candidates)]

    @rule(number=st.integers(0, 99), count=st.integers(1, 5), pause=worlds.PAUSES)
    def ask_for_more(self, number, count, pause):
        app_id = self.choose(number, self.world.apps)
        revival = [] if app_id in self.state.apps else [self.world.submission(app_id)]
        self.cluster.send(*revival, *self.world.asks(app_id, count))
        self.wait(pause)

    @rule(hard=st.booleans(), count=st.integers(1, 3), pause=worlds.PAUSES)
    def start_a_gang(self, hard, count, pause):
        self.cluster.send(*self.world.gang(count, hard))
        self.wait(pause)

    @rule(pause=worlds.PAUSES)
    def pass_time(self, pause):
        self.wait(pause)

    @rule(count=st.integers(1, 4))
    def finish_the_oldest_work(self, count):
        self.cluster.send(*map(release, list(self.cluster.running)[:count]))

    @precondition(lambda self: self.state.asks)
    @rule(number=st.integers(0, 99), how=st.sampled_from(["release", "graceful", "resize", "adopt"]))
    def change_an_ask(self, number, how):
        key = self.choose(number, list(self.state.asks))
        if how in ("release", "graceful"):
            self.cluster.given(release(key, graceful=how == "graceful"))
        else:
            adoption = {"nodeID": self.choose(number, self.world.nodes)} if how == "adopt" else {}
            self.cluster.send(ask(key, resource=self.world.size(), **adoption))

    @rule(number=st.integers(0, 99), kind=st.sampled_from(["UpdateNode", "UpdateNode", "Heartbeat", "RemoveNode"]))
    def change_a_node(self, number, kind):
        node_id = self.choose(number, self.world.nodes)
        if node_id not in self.state.nodes:
            self.cluster.given(self.world.registration(node_id))
        else:
            self.cluster.send(on_node(kind, node_id, **(self.world.node_change() if kind == "UpdateNode" else {})))

    @precondition(lambda self: self.state.asks)
    @rule(number=st.integers(0, 99))
    def update_an_ask(self, number):
        self.cluster.send(self.world.update(self.choose(number, list(self.state.asks))))

    @rule(number=st.integers(0, 99), pause=worlds.PAUSES)
    def drain_a_node(self, number, pause):
        self.cluster.send(self.world.drain(self.choose(number, self.world.nodes)))
        self.wait(pause)

    @rule(number=st.integers(0, 99), graceful=st.booleans())
    def remove_an_application(self, number, graceful):
        self.cluster.send(remove_app(self.choose(number, self.world.apps), graceful=graceful))

    @rule(pause=worlds.PAUSES)
    def reconfigure(self, pause):
        heard = self.cluster.send({"kind": "Configure", "config": self.world.config_text()})
        assert heard.refusals in ([], ["conflict"])
        self.wait(pause)

    @rule(number=st.integers(0, 99), count=st.integers(1, 3))
    def reuse_names_in_one_batch_cut_short(self, number, count):
        """A node, an application and a key each end and begin a new life, and the engine may decide only a little."""
        world = self.world
        node_id, app_id = self.choose(number, world.nodes), self.choose(number, world.apps)
        parts = [
            [on_node("RemoveNode", node_id), world.registration(node_id)],
            [remove_app(app_id), world.submission(app_id), *world.asks(app_id, 3)],
            *([release(key), ask(key, resource=world.size())] for key in list(self.state.asks)[number % 7 :: 7]),
        ]
        self.cluster.send(*chain(*world.rng.sample(parts, min(count, len(parts)))), decisions_max=count)
        while self.cluster.engine.next_due() == self.cluster.now:
            self.cluster.step(decisions_max=count)

    def teardown(self):
        if hasattr(self, "cluster"):
            Scheduling.seen += self.cluster.follower.referee.seen


def test_every_step_keeps_the_rules():
    run_state_machine_as_test(Scheduling, settings=SETTINGS)
    assert set(Scheduling.seen) - {"DRAIN"} == {
        "allocation",
        "reservation",
        "swap",
        "GUARANTEE",
        "REQUIRED_NODE",
        "QUOTA",
    }


def ask_again(world, victim):
    spec = victim.spec
    fields = {"priority": spec.priority, "nodeSelector": spec.node_selector, "originator": spec.originator}
    return ask(world.key(victim.app.id), resource=victim.size.resource, **fields)


def test_preemption_comes_to_rest_though_victims_always_ask_again():
    victims_in_all = []

    @settings(SETTINGS, max_examples=40)
    @given(st.randoms(use_true_random=True))
    def run(rng):
        world = worlds.World(rng)
        cluster = Cluster(world.config_text())
        cluster.send(*world.population())
        for app_id in world.apps:
            cluster.send(*world.asks(app_id, 5))
        for _ in range(30):
            cluster.wait(3)  # Shorter than any grace, so that each victim is still there to ask again.
            victims = [live for live in cluster.follower.state.asks.values() if live.ending]
            victims_in_all.extend(victims)
            for victim in victims:
                cluster.given(ask_again(world, victim), release(victim.key))
        assert not any(live.ending for live in cluster.follower.state.asks.values())
        assert cluster.wait(10_000).victims == []

    run()
    assert len(victims_in_all) > 30
