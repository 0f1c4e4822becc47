"""The async client. It only turns arguments into commands; the other modules do the work."""

import getpass
import os
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias, get_args

import msgspec

from evenhand.client import placeholders
from evenhand.client.applications import submit_or_join
from evenhand.client.asks import AskHandle
from evenhand.client.connecting import open_transport
from evenhand.client.connection import Connection, command_of
from evenhand.client.gangs import Gang
from evenhand.client.preemptions import Consumer, Handler, Requests
from evenhand.client.producer import Producer
from evenhand.client.runner import Runner
from evenhand.client.tasks import Crew, seconds_of
from evenhand.client.transport import Batch
from evenhand.client.worker import Worker
from evenhand.model import commands
from evenhand.model.commands import GangStyle, TerminationType
from evenhand.model.errors import Refused
from evenhand.model.messages import Message, Reply
from evenhand.present.times import Duration
from evenhand.wire import json

Amounts: TypeAlias = Mapping[str, int | float | str]
Topic: TypeAlias = Literal["decisions", "events", "replies"]


class Client:
    """A connection to one partition, for any number of tasks. Use it as `async with Client() as client`.

    It uses the log at `bus`, or goes through the gateway at `url` with `token`.
    What is not given comes from `EVENHAND_*` variables, or else from the local `evenhand dev`. `timeout` is how
    many seconds a command waits for its Reply, retries included. `actor` is kept with each command, for audit.
    """

    def __init__(
        self,
        bus: str | None = None,
        *,
        url: str | None = None,
        token: str | None = None,
        partition: str | None = None,
        timeout: Duration | None = 30.0,
        actor: str | None = None,
    ) -> None:
        self._connection = Connection(open_transport(bus, partition, url, token), seconds_of(timeout), actor)
        self._crew = Crew()
        self._producer = Producer(self._connection, self._crew)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Asks and allocations live on."""
        await self._crew.close()
        await self._connection.transport.close()

    async def submit(
        self,
        application_id: str,
        *,
        queue: str = "",
        user: str | None = None,
        groups: Sequence[str] = (),
        tags: Mapping[str, str] | None = None,
        completing_timeout: Duration | None = None,
        exist_ok: bool = False,
    ) -> None:
        """Submits an application, by default as the user who runs this program. Raises `Refused` with the reason.

        With `exist_ok` it may exist already, for the same user and in the same queue.
        """
        application = _application(application_id, queue, user, groups, tags, completing_timeout=completing_timeout)
        await (submit_or_join(self._connection, application) if exist_ok else self._connection.require(application))

    async def remove(self, application_id: str, *, graceful: bool = False, message: str | None = None) -> None:
        """Ends an application with all of its asks. `graceful` lets its work stop first."""
        removal = command_of(
            commands.RemoveApplication, application_id=application_id, graceful=graceful, message=message
        )
        await self._connection.require(removal)

    async def ask(
        self,
        application_id: str,
        allocation_key: str,
        resource: Amounts,
        *,
        priority: int = 0,
        node_selector: Mapping[str, Sequence[str]] | None = None,
        tags: Mapping[str, str] | None = None,
        originator: bool = False,
        allow_preempt_self: bool = True,
        allow_preempt_other: bool = True,
        required_node: str | None = None,
        time_limit: Duration | None = None,
        requeue: int = 0,
        held: bool = False,
        after: Sequence[str] = (),
        tolerations: Sequence[str] = (),
        resume: bool = False,
    ) -> AskHandle:
        """Asks for resources, such as `{"vcore": 0.5, "memory": "4Gi"}`. Raises `Refused` with the reason.

        An ask for a live key only changes its size, and its Allocation is not sent again. If an earlier process
        may have made it, pass `resume`: the handle is then that of the live job, or of one that has run to its end.
        """
        ask = command_of(
            commands.Ask,
            application_id=application_id,
            allocation_key=allocation_key,
            resource=resource,
            priority=priority,
            node_selector=node_selector,
            tags=tags,
            originator=originator,
            allow_preempt_self=allow_preempt_self,
            allow_preempt_other=allow_preempt_other,
            required_node=required_node,
            time_limit=time_limit,
            requeue=requeue,
            held=held,
            after=after,
            tolerations=tolerations,
        )
        return await (self._producer.resume(ask) if resume else self._producer.ask(ask))

    async def gang(
        self,
        application_id: str,
        members: Mapping[str, Amounts],
        *,
        queue: str = "",
        user: str | None = None,
        groups: Sequence[str] = (),
        priority: int = 0,
        node_selector: Mapping[str, Sequence[str]] | None = None,
        tags: Mapping[str, str] | None = None,
        style: GangStyle = "Hard",
        placeholder_timeout: Duration | None = None,
        release_together: bool = False,
        timeout: Duration | None = None,
        member_tags: Mapping[str, Mapping[str, str]] | None = None,
        allow_preempt_self: bool = True,
        allow_preempt_other: bool = True,
        same_attribute: str | None = None,
        one_per_node: bool = False,
        time_limit: Duration | None = None,
        requeue: int = 0,
        held: bool = False,
        after: Sequence[str] = (),
        tolerations: Sequence[str] = (),
        resume: bool = False,
        wait: bool = True,
    ) -> Gang:
        """Submits an application of `members` (resources by allocation key), and returns once all are allocated.

        Under Evenhand's rules the gang is one job, which starts whole and is lost whole. Under YuniKorn's, with the
        style `Soft`, or with a `placeholder_timeout`, it gathers its room with placeholders. When that timeout has
        passed, a `Hard` gang raises `Ended`, and the members of a `Soft` one go on one by one. With
        `release_together`, the loss of one such member asks the others to stop, as long as this client is open.

        On any failure the application is removed. `resume` takes up the gang of an earlier process.
        """
        application = _application(
            application_id, queue, user, groups, tags, gang_style=style, placeholder_timeout=placeholder_timeout
        )
        command = command_of(
            commands.AskGang,
            application_id=application_id,
            gang_key=application_id,
            members=_members(members, member_tags or {}),
            priority=priority,
            node_selector=node_selector,
            tags=tags,
            allow_preempt_self=allow_preempt_self,
            allow_preempt_other=allow_preempt_other,
            same_attribute=same_attribute,
            one_per_node=one_per_node,
            time_limit=time_limit,
            requeue=requeue,
            held=held,
            after=after,
            tolerations=tolerations,
        )
        by_placeholders = application.gang_style == "Soft" or placeholder_timeout is not None
        gang = await self._producer.gang(
            application, command, placeholders=by_placeholders, resume=resume, wait=wait, timeout=timeout
        )
        if release_together and gang.gang_key is None:
            self._crew.start(placeholders.release_together(self._connection, gang))
        return gang

    async def attach(self, key: str) -> AskHandle | Gang:
        """The live or recently ended job with this key, whoever asked for it. A gang's key gives the `Gang`."""
        return await self._producer.attach(key)

    async def asks(self, application_id: str) -> dict[str, AskHandle]:
        """The asks of the application's live jobs, by key. There are none if it does not exist."""
        return await self._producer.asks(application_id)

    async def on_preemption(
        self,
        handler: Handler,
        *,
        node_id: str | None = None,
        application_id: str | None = None,
        termination_types: Sequence[TerminationType] = ("PREEMPTED_BY_SCHEDULER",),
        checkpoint: str | os.PathLike[str] | None = None,
        group: str | None = None,
    ) -> None:
        """Calls `handler` with each requested Release, and confirms it when that returns. Runs until cancelled.

        Handlers run at the same time, plain functions in threads. If one raises, so does this call, and that
        release stays unconfirmed. It starts with the requests that are still unconfirmed. With a `checkpoint` file
        it goes on where it stopped instead, and so also hears of those that a deadline has ended since.

        Instances with the same `group` share the requests, and take over those of one that dies. A group keeps its
        place as a checkpoint does. It needs the bus itself, and `evenhand feed`.
        """
        if isinstance(termination_types, str) or not set(termination_types) <= set(get_args(TerminationType)):
            raise Refused(f"termination_types must be a list of {', '.join(get_args(TerminationType))}")
        requests = Requests(self._connection, handler, node_id, application_id, termination_types)
        if group is None:
            await Consumer(requests, None if checkpoint is None else Path(checkpoint)).run()
        elif checkpoint is None:
            from evenhand.client.groups import GroupConsumer  # Only now: few programs need the feed's schema.

            await GroupConsumer(requests, group).run()
        else:
            raise Refused("Give a group or a checkpoint, not both: a group keeps its own place.")

    async def work(
        self,
        node_id: str,
        capacity: Amounts,
        runner: Runner,
        *,
        attributes: Mapping[str, str] | None = None,
        lease: Duration = 60.0,
        detach: bool = False,
        devices: Mapping[str, int] | None = None,
        taints: Sequence[str] = (),
    ) -> None:
        """Registers this machine, keeps its lease, and has `runner` run what is allocated on it, until cancelled.

        When cancelled it stops the work, or with `detach` leaves it running. Either way the allocations stay for
        two leases, for the next worker. A node keeps the lease that it was registered with, so pass the same.
        """
        node = command_of(
            commands.RegisterNode,
            node_id=node_id,
            capacity=capacity,
            attributes=attributes,
            lease=lease,
            devices=devices,
            taints=taints,
        )
        await Worker(self._connection, runner, node, detach).run()

    async def send(self, *commands: Mapping[str, object]) -> list[Reply]:
        """Sends any commands, in their JSON form, and returns their Replies. They take effect in this order.

        A rejection is a Reply, not an error. A malformed command raises `Refused` before any is sent.
        """
        return await self._connection.send(_parse(commands))

    async def position(self, topic: Topic) -> int:
        """Where the topic ends now."""
        return await self._connection.end(_topic(topic))

    async def follow(
        self, topic: Topic, position: int, *, until: int | None = None
    ) -> AsyncGenerator[tuple[int, Message], None]:
        """The committed messages from a position, each with the position after it. 0 is the oldest that is kept.

        It rides out outages and goes on for ever, or up to the position `until`. Raises `Gap` if any are lost.
        """
        async with aclosing(self._batches(topic, position, until)) as batches:
            async for batch in batches:
                for item in batch:
                    yield item

    async def _batches(self, topic: Topic, position: int, until: int | None) -> AsyncGenerator[Batch, None]:
        await self.position(topic)  # A wrong address is an error, where a later outage is not.
        async with aclosing(self._connection.read(topic, position, until)) as batches:
            async for batch in batches:
                yield batch if until is None else [item for item in batch if item[0] <= until]


def _parse(written: Sequence[Mapping[str, object]]) -> list[commands.Command]:
    """The strict way is many times as fast. The lenient one accepts more, and explains what it does not."""
    try:
        parsed: list[commands.Command] = msgspec.convert(written, list[commands.Command], dec_hook=json.cached_resource)
        json.encode(parsed)  # Only encoding notices a lone surrogate.
    except (*json.STRICT_ERRORS, TypeError, AttributeError):
        return [json.parse_command(command) for command in written]
    return parsed


def _application(
    application_id: str, queue: str, user: str | None, groups: object, tags: object, **more: Any
) -> commands.SubmitApplication:
    user = user or getpass.getuser()
    return command_of(
        commands.SubmitApplication,
        application_id=application_id,
        queue=queue,
        user=user,
        groups=groups,
        tags=tags,
        **more,
    )


def _members(members: Mapping[str, Amounts], tags: Mapping[str, Mapping[str, str]]) -> list[dict[str, object]]:
    if not members:
        raise Refused("a gang needs at least one member")
    if strangers := [key for key in tags if key not in members]:
        raise Refused(f"member_tags names {strangers[0]!r}, which is no member")
    return [{"allocationKey": key, "resource": size, "tags": tags.get(key, {})} for key, size in members.items()]


def _topic(topic: str) -> str:
    if topic not in get_args(Topic):
        raise Refused(f"{topic!r} cannot be followed; choose one of {', '.join(get_args(Topic))}")
    return topic
