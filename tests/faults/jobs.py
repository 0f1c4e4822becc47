"""Two teams under Evenhand's own rules, with every kind of job, and an operator who drains nodes.

It does no I/O and is told the time, so it serves real processes and virtual runs alike. Every command that it sends
should be accepted, however late it arrives.
"""

import json
from itertools import count

from msgspec.structs import replace

from evenhand.model import commands, messages
from evenhand.model.quantities import Resource

NODES = [f"node-{number}" for number in range(4)]
_LIVE_MAX = {"borrower": 12, "owner": 5}
_RUN_SECONDS = {"borrower": (0.3, 3.0), "owner": (0.0, 0.5)}
_OPTIONS = {
    "preemption.withinqueue": "lowerpriority",
    "preemption.fairshare": "true",
    "preemption.relocate": "true",
    "fairshare.halflife": "10s",
    "timelimit.max": "1h",
}


def _gpus(thousandths):
    return Resource.of({"gpu-milli": thousandths, "vcore": 1000})


class Jobs:
    def __init__(self, chance, lease=None, options=None):
        """Without `options`, chance picks some."""
        self.live = set()  # The keys of asks that have yet to end for good.
        self._chance = chance
        self._numbers = count()
        self._earlier = {}  # The keys of the jobs so far, by application.
        self._later = []  # Commands, each with the time to send it.
        self._endings = {}  # By allocationID, when to release it, and with which command.
        self._draining = False
        if options is None:
            options = {name: value for name, value in _OPTIONS.items() if chance.random() < 0.6}
        self.set_up = [_configure(options), *(_node(name, lease) for name in NODES), *_applications()]

    @property
    def finished(self):
        return not (self.live or self._later or self._endings)

    def commands(self, now, asking):
        if asking:
            yield from self._new_jobs(now)
            if not self._draining and self._chance.random() < 0.05:
                yield self._drain(now)
        for due, command in [entry for entry in self._later if entry[0] <= now]:
            self._later.remove((due, command))
            self._draining &= not isinstance(command, commands.DrainNode)
            yield command
        for allocation_id in [number for number, (due, _) in self._endings.items() if due <= now]:
            yield self._endings.pop(allocation_id)[1]

    def hear(self, decision, now):
        application, key, number = decision.application_id, decision.allocation_key, decision.allocation_id
        if isinstance(decision, messages.Allocation):
            self.live.add(key)  # A gang that is requeued runs its finished members again.
            exit_code = self._chance.choices((0, None, 1), (5, 4, 1))[0]
            release = commands.Release(application, key, exit_code=exit_code, allocation_id=number)
            self._endings[number] = now + self._chance.uniform(*_RUN_SECONDS[key.partition("-")[0]]), release
        elif decision.phase == "DONE" and not decision.requeued:
            self.live.remove(key)
        elif decision.phase == "REQUESTED" and number in self._endings:
            confirmation = commands.Release(application, key, decision.termination_type, allocation_id=number)
            self._endings[number] = now + self._chance.choice((0, 0, 0.3)), confirmation

    def _new_jobs(self, now):
        for team, live_max in _LIVE_MAX.items():
            has_room = sum(key.startswith(team) for key in self.live) < live_max
            if has_room and (team == "borrower" or self._chance.random() < 0.25):
                yield self._new_job(team, now)

    def _new_job(self, team, now):
        chance, key = self._chance, f"{team}-{next(self._numbers)}"
        application = chance.choice((team, f"{team}-colleague"))
        job = self._gang(application, key) if chance.random() < 0.35 else self._ask(application, key)
        job = replace(
            job,
            priority=chance.choice((0, 0, 1, 2)),
            time_limit=chance.choice((None, 0.5, 2.0, 60.0)),
            requeue=chance.choice((0, 1, 3)),
            tolerations=chance.choice(((), ("spare",))),
        )
        earlier = self._earlier.setdefault(application, [])
        if chance.random() < 0.15:
            job = replace(job, held=True)
            update = commands.UpdateAsk(application, key, chance.choice((None, 3)), False, chance.choice((None, 1.0)))
            self._later.append((now + chance.uniform(0, 2), update))
        elif earlier and chance.random() < 0.2:
            job = replace(job, after=(chance.choice(earlier[-3:]),))
        earlier.append(key)
        return job

    def _ask(self, application, key):
        self.live.add(key)
        return commands.Ask(application, key, _gpus(self._chance.choice((300, 500, 1000, 2000, 4000))))

    def _gang(self, application, key):
        size, apart = self._chance.choice((2, 3)), self._chance.random() < 0.4
        each = _gpus(self._chance.choice((500, 1000, 2000)))
        members = tuple(commands.GangMember(f"{key}-{rank}", each) for rank in range(size))
        self.live.update(member.allocation_key for member in members)
        together = "rack" if size == 2 and self._chance.random() < 0.5 else None
        return commands.AskGang(application, key, members, together, apart)

    def _drain(self, now):
        node, self._draining = self._chance.choice(NODES), True
        self._later.append((now + self._chance.uniform(0.5, 3), commands.DrainNode(node, drained=False)))
        return commands.DrainNode(node, evict_after=self._chance.choice((None, 0.0, 1.0)))


def _configure(options):
    queues = [
        {"name": "borrower", "resources": {"guaranteed": {"gpu-milli": 2000}, "max": {"gpu-milli": 15000}}},
        {"name": "owner", "resources": {"guaranteed": {"gpu-milli": 10000}}},
    ]
    properties = {"scheduling.rules": "evenhand", "preemption.delay": "100ms", **options}
    root = {"name": "root", "submitacl": "*", "properties": properties, "queues": queues}
    return commands.Configure(json.dumps({"partitions": [{"name": "default", "queues": [root]}]}))


def _node(name, lease):
    return commands.RegisterNode(
        name,
        Resource.of({"gpu-milli": 4000, "vcore": 8000}),
        attributes={"rack": "ab"[NODES.index(name) // 2]},
        lease=lease,
        devices={"gpu-milli": 4},
        taints=("spare",) if name == NODES[-1] else (),
    )


def _applications():
    for team in _LIVE_MAX:
        for name in (team, f"{team}-colleague"):
            yield commands.SubmitApplication(name, name, f"root.{team}", completing_timeout=86_400)
