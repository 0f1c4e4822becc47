"""Random trees, commands and times under Evenhand's own rules. `Follower` and `OwnReferee` judge every step."""

import random
from collections import Counter

from tests.engine.cluster import Cluster, ask, on_node, release, remove_app
from tests.engine.own_rules.worlds import World
from tests.support.seeds import seeds

SEEDS = seeds(12)


class Story:
    """Each public method but `run` is something that may happen next."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.world = World(self.rng)
        self.cluster = Cluster(self.world.config_text(), restarting=self.rng.random() < 0.2)
        self.state = self.cluster.follower.state
        self.promptness = self.rng.choice([0.2, 0.9, 1])

    def run(self, steps):
        self.cluster.send(*self.world.population())
        actions = {
            self.ask_for_more: 8, self.finish: 4, self.change_an_ask: 3, self.update_a_job: 2, self.change_a_node: 2,
            self.drain: 1, self.start_placeholders: 1, self.remove_an_application: 0.5, self.reconfigure: 0.5,
        }  # fmt: skip
        for action in self.rng.choices(list(actions), list(actions.values()), k=steps):
            action()
            for part in [self.rng.choice([0, 0.5, 1, 3, 15])] * 2:
                self.cluster.wait(part)
                ending = [key for key, live in self.state.asks.items() if live.ending]
                if prompt := [release(key) for key in ending if self.rng.random() < self.promptness]:
                    self.cluster.given(*prompt)
        self._wind_down()
        return self.cluster.follower.referee.seen

    def _wind_down(self):
        """A job with a plan fits the empty cluster, so a plan that is left there is stuck."""
        while running := list(self.cluster.running):
            self.cluster.wait(1, *map(release, running[: 1 + len(running) // 2]))
        assert not self.state.plans

    def _any_key(self):
        return self.rng.choice([*self.state.asks, *self.state.gangs, "app0-none"])

    def ask_for_more(self):
        app_id = self.rng.choice(self.world.apps)
        revival = [] if app_id in self.state.apps else [self.world.submission(app_id)]
        self.cluster.send(
            *revival, *self.world.asks(app_id, self.rng.randint(1, 4)), decisions_max=self.rng.choice([3, None])
        )
        while self.cluster.engine.next_due() == self.cluster.now:
            self.cluster.step()

    def finish(self):
        keys = list(self.cluster.running)[: self.rng.randint(1, 3)]
        self.cluster.send(*(release(key, exitCode=self.rng.choice([None, 0, 0, 1])) for key in keys))

    def change_an_ask(self):
        key, resource = self._any_key(), self.world.size()
        adoption = ask(key, resource=resource, nodeID=self.rng.choice(self.world.nodes))
        self.cluster.send(
            self.rng.choice([release(key), release(key, graceful=True), ask(key, resource=resource), adoption])
        )

    def update_a_job(self):
        change = self.rng.choice(
            [{"priority": self.rng.randint(-1, 3)}, {"held": self.rng.random() < 0.4}, {"timeLimit": 30}]
        )
        self.cluster.send(release(self._any_key()) | {"kind": "UpdateAsk", **change})

    def change_a_node(self):
        node_id = self.rng.choice(self.world.nodes)
        if node_id not in self.state.nodes:
            self.cluster.given(self.world.registration(node_id))
        else:
            update = on_node("UpdateNode", node_id, **self.world.node_change())
            self.cluster.send(self.rng.choice([update, on_node("Heartbeat", node_id), on_node("RemoveNode", node_id)]))

    def drain(self):
        terms = self.rng.choice([{}, {"evictAfter": 0}, {"evictAfter": 25}, {"drained": False}, {"drained": False}])
        drained = list(self.state.maintenance.drains) if "drained" in terms else []
        self.cluster.send(on_node("DrainNode", self.rng.choice(drained or self.world.nodes), **terms))

    def start_placeholders(self):
        commands = self.world.gang(self.rng.randint(1, 3), hard=self.rng.random() < 0.5)
        cut = self.rng.randint(2, len(commands))
        self.cluster.send(*commands[:cut])
        self.cluster.wait(self.rng.choice([0, 3]), *commands[cut:])

    def remove_an_application(self):
        self.cluster.send(remove_app(self.rng.choice(self.world.apps), graceful=self.rng.random() < 0.5))

    def reconfigure(self):
        self.cluster.send({"kind": "Configure", "config": self.world.config_text()})


def test_every_step_keeps_the_rules():
    seen = Counter()
    for seed in SEEDS:
        print("seed", seed)
        seen += Story(seed).run(steps=40)
    assert {"allocation", "gang", "plan", "swap", "GUARANTEE", "TIME_LIMIT", "DRAIN", "needed", "entitled"} <= set(seen)
