"""`evenhand topics`."""

from collections.abc import Iterator
from typing import Annotated

import msgspec
import typer

from evenhand.bus import plan as needs
from evenhand.bus.settings import KafkaSettings, check_partition, parse_url
from evenhand.cli import options, output
from evenhand.model.errors import EvenhandError
from evenhand.model.topics import ALL_TOPICS, CHECKPOINTS, COMMAND_TOPICS, FEED, FEED_TOPICS, kinds_on

_BUS_HELP = "The Kafka URL whose topic pattern, ids and replicas to use. Nothing connects to it."


def register(app: typer.Typer) -> None:
    topics = typer.Typer(help="What Evenhand needs of a Kafka cluster.", no_args_is_help=True)
    topics.command()(plan)
    app.add_typer(topics, name="topics")


def plan(
    bus: Annotated[str | None, typer.Option(envvar="EVENHAND_BUS", metavar="URL", help=_BUS_HELP)] = None,
    partition: options.PartitionsOption = None,
    role: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help=f"Only the ACLs of this role: {', '.join(needs.ROLES)}. Repeat for several."),
    ] = None,
    as_json: output.Json = False,
) -> None:
    """Print the topics, their settings and subjects, and the ACLs of each role, for whoever runs the cluster."""
    if unknown := set(role or ()) - set(needs.ROLES):
        raise typer.BadParameter(f"{min(unknown)} is none of {', '.join(needs.ROLES)}", param_hint="--role")
    settings = parse_url(bus or "kafka://localhost:9092")
    if not isinstance(settings, KafkaSettings):
        raise EvenhandError("The SQLite log needs no plan. Give a kafka:// URL as --bus, or none for the defaults.")
    names = [check_partition(name) for name in options.partitions(partition)]
    topics = [_topic(settings, name, topic) for name in names for topic in (*ALL_TOPICS, CHECKPOINTS, *FEED_TOPICS)]
    subjects = [subject for name in names for subject in _subjects(settings, name)]
    every = dict.fromkeys(acl for name in names for acl in needs.acls(settings, name))
    acls = [acl for wanted in role or needs.ROLES for acl in every if acl.role == wanted]
    if as_json:
        output.json_lines({"kind": "Topic", **topic} for topic in topics)
        output.json_lines({"kind": "Subject", **subject} for subject in subjects)
        output.json_lines({"kind": "Acl", **msgspec.structs.asdict(acl)} for acl in acls)
        return
    output.table(["TOPIC", "PARTITIONS", "REPLICAS", "SETTINGS"], [list(topic.values()) for topic in topics])
    output.line()
    output.table(["SUBJECT", "SCHEMA"], [list(subject.values()) for subject in subjects])
    output.line()
    output.table(["ROLE", "ALLOW", "ON", "NAME"], map(msgspec.structs.astuple, acls))


def _subjects(settings: KafkaSettings, partition: str) -> Iterator[dict[str, str]]:
    """A command topic carries several kinds of record, so its subjects are named by topic and record."""
    from evenhand.model.versions import NEWEST
    from evenhand.wire.schemas import Family, written

    def file(family: Family, name: str) -> str:
        return f"schemas/v{written(family, name, NEWEST).version}/{family}/{name}.avsc"

    yield {"name": needs.feed_subject(settings.topic_name(partition, FEED)), "schema": file("feed", "JobStep")}
    for topic in COMMAND_TOPICS:
        for kind in kinds_on(topic):
            name = f"{settings.topic_name(partition, topic)}-evenhand.commands.{kind}"
            yield {"name": name, "schema": file("commands", kind)}


def _topic(settings: KafkaSettings, partition: str, topic: str) -> dict[str, object]:
    replicas = settings.replicas or 3
    name = settings.topic_name(partition, topic)
    count = needs.partition_count(settings, topic)
    return {"name": name, "partitions": count, "replicas": replicas, "settings": needs.topic_settings(topic, replicas)}
