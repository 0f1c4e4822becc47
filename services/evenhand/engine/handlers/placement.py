"""Which queue an application goes to, and the settings that a dynamic queue gets."""

from collections.abc import Mapping, Sequence
from typing import Final

import msgspec

from evenhand.config.filters import admits, passes
from evenhand.config.names import QUEUE_NAME, QUEUE_NAME_ADVICE
from evenhand.engine.state.entities import Queue
from evenhand.engine.state.fold import State
from evenhand.model import limits
from evenhand.model.errors import Refused
from evenhand.model.quantities import NOTHING, Resource
from evenhand.model.settings import QueueSettings, Rule, RuleStep

RECOVERY: Final = "root.@recovery@"
FORCE_TAG: Final = "application.create.force"
QUOTA_TAGS: Final = ("namespace.resourcequota", "namespace.resourceguaranteed", "namespace.resourcemaxapps")
_DEFAULT_RULES: Final = (Rule((RuleStep("provided"),)),)


class Placement:
    """One application's. The names of `tags` are in lower case."""

    def __init__(self, state: State, requested: str, user: str, groups: Sequence[str], tags: Mapping[str, str]) -> None:
        self._rules, self._queues = state.settings.rules or _DEFAULT_RULES, state.queues
        self._requested, self._user, self._groups, self._tags = requested, user, groups, tags
        self.fallback_cause = ""  # Why no rule placed it, if `path` has given the default queue for that.

    def path(self) -> str:
        failures = []
        for rule in self._rules:
            path, failure = self._follow(rule.steps)
            failure = failure or self._unusable(path)
            if not failure:
                return path
            failures.append(f"rule {rule.steps[0].name}: {failure}")
        if self._tags.get(FORCE_TAG, "").lower() == "true":
            if RECOVERY in self._queues and not self._queues[RECOVERY].settings.leaf:
                raise Refused(f"{RECOVERY} is a parent queue", "placement")
            return RECOVERY
        if "root.default" in self._queues and not self._unusable("root.default"):
            self.fallback_cause = "; ".join(failures)
            return "root.default"
        raise Refused(f"no placement rule gives the application a queue ({'; '.join(failures)})", "placement")

    def _follow(self, steps: Sequence[RuleStep]) -> tuple[str, str]:
        """The path that a rule yields, or else why it fails."""
        step = steps[0]
        name = self._name(step)
        if not name:
            return "", f"the tag {step.value} is not set" if step.name == "tag" else "no queue was named"
        if not passes(step.filter, self._user, self._groups):
            return "", f"its filter leaves out user {self._user}"
        full = (step.name != "user" and name.startswith("root.")) or (step.name == "fixed" and name == "root")
        if full and name in self._queues:
            return name, ""
        parts = name.split(".") if full or step.name == "fixed" else [name.replace(".", "_dot_")]
        if not all(map(QUEUE_NAME.fullmatch, parts)):
            raise Refused(f"{name[:200]!r} is not a valid queue name: {QUEUE_NAME_ADVICE}", "placement")
        if not full:
            above, failure = self._follow(steps[1:]) if steps[1:] else ("root", "")
            if failure:
                return "", failure
            if above in self._queues and self._queues[above].settings.leaf:
                raise Refused(f"a parent rule yields {above}, which is a leaf queue", "placement")
            parts.insert(0, above)
        path = ".".join(parts).lower()
        if path.count(".") >= limits.QUEUE_DEPTH_MAX or len(path) > limits.QUEUE_PATH_LENGTH_MAX:
            raise Refused(f"the queue would lie deeper than {limits.QUEUE_DEPTH_MAX} levels, the limit", "limit")
        return path, "" if path in self._queues or step.create else f"queue {path} does not exist"

    def _name(self, step: RuleStep) -> str:
        if step.name == "provided":
            return self._requested
        if step.name == "tag":
            return self._tags.get(step.value, "")
        return self._user if step.name == "user" else step.value

    def deepest(self, path: str) -> Queue:
        """The queue itself, or its deepest ancestor that exists."""
        while path not in self._queues:
            path = path.rpartition(".")[0]
        return self._queues[path]

    def _unusable(self, path: str) -> str:
        if (path + ".").startswith(RECOVERY + "."):
            return f"{RECOVERY} is reserved"
        queue = self.deepest(path)
        for acl in queue.acls:
            if admits(acl, self._user, self._groups):
                break
        else:
            return f"user {self._user} may not submit to {path}"
        problem = "draining" if queue.draining else ""
        if queue.path == path:
            problem = problem if queue.settings.leaf else "a parent"
            return problem and f"queue {path} is {problem}"
        if problem or queue.settings.leaf:
            raise Refused(f"{path} cannot be made beneath {queue.path}, which is {problem or 'a leaf'}", "placement")
        return ""

    def settings(self, path: str) -> QueueSettings:
        """Those that the leaf is to have: a dynamic one's come from a template, then from the application's tags."""
        queue = self.deepest(path)
        if queue.path == path:
            return self._tagged(queue.settings) if queue.dynamic and path != RECOVERY else queue.settings
        if path == RECOVERY:
            return QueueSettings()
        for above in queue.lineage:
            if made := above.settings.template:
                return self._tagged(
                    QueueSettings(True, made.max, made.guaranteed, made.max_applications, made.properties)
                )
        return self._tagged(QueueSettings())

    def _tagged(self, settings: QueueSettings) -> QueueSettings:
        most, least, count = (self._tags.get(tag, "") for tag in QUOTA_TAGS)
        bounds = _tagged_resource(most), _tagged_resource(least)
        if any(bounds):
            settings = msgspec.structs.replace(settings, max=bounds[0], guaranteed=bounds[1])
        if count.isascii() and count.isdecimal() and len(count) < 19 and int(count):
            settings = msgspec.structs.replace(settings, max_applications=int(count))
        return settings


class _Amount(msgspec.Struct):
    value: int


class _Amounts(msgspec.Struct):
    resources: dict[str, _Amount]


def _tagged_resource(text: str) -> Resource:
    if not text:
        return NOTHING
    try:
        amounts = msgspec.json.decode(text, type=_Amounts, strict=False).resources
        resource = Resource.of({name: amount.value for name, amount in amounts.items()})
    except (msgspec.DecodeError, RecursionError, Refused):
        return NOTHING
    return resource if resource.positive() else NOTHING
