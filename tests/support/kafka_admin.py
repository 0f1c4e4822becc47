"""Doing to a Kafka cluster what its administrator would."""

from aiokafka.protocol.admin import CreateAclsRequest, CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest
from aiokafka.protocol.api import RequestStruct, Response
from aiokafka.protocol.types import Array, Boolean, Float64, Int32, Schema, String

from evenhand.bus.kafka.cluster import LATEST, Cluster
from evenhand.bus.kafka.failures import check
from evenhand.bus.settings import parse_url
from tests.support.waiting import eventually

_RESOURCES = {"topic": 2, "group": 3, "transactional-id": 5}
_OPERATIONS = {"Read": 3, "Write": 4, "Delete": 6, "DescribeConfigs": 10}
_LITERAL = _ALLOW = 3
_TEXT = String("utf-8")


class _Unread(Response):
    """The start of both answers below. The tests wait for the effect."""

    API_KEY = API_VERSION = 0
    SCHEMA = Schema(("throttle_time_ms", Int32))


class _AlterClientQuotas(RequestStruct):
    API_KEY, API_VERSION, RESPONSE_TYPE = 49, 0, _Unread
    SCHEMA = Schema(
        (
            "entries",
            Array(
                ("entity", Array(("type", _TEXT), ("name", _TEXT))),
                ("changes", Array(("key", _TEXT), ("value", Float64), ("remove", Boolean))),
            ),
        ),
        ("validate_only", Boolean),
    )

    def prepare(self, versions):
        return self


class _ElectPreferredLeaders(RequestStruct):
    API_KEY, API_VERSION, RESPONSE_TYPE = 43, 0, _Unread
    SCHEMA = Schema(("topics", Array(("topic", _TEXT), ("partitions", Array(Int32)))), ("timeout_ms", Int32))

    def prepare(self, versions):
        return self


class Admin(Cluster):
    def __init__(self, url):
        super().__init__(parse_url(url))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    async def create(self, name, settings, partitions=1):
        request = CreateTopicsRequest([(name, partitions, 1, [], list(settings.items()))], 30_000, False)
        check((await self.send_any(request)).topic_errors[0][1])
        await eventually(lambda: self.describe([name]))
        await self.offsets([name], LATEST)

    async def delete(self, name):
        async def gone():
            return not await self.describe([name])

        check((await self.send_any(DeleteTopicsRequest([name], 30_000))).topic_error_codes[0][1])
        await eventually(gone)

    async def add_partitions(self, name, total):
        check((await self.send_any(CreatePartitionsRequest([(name, (total, None))], 30_000, False))).topic_errors[0][1])

    async def limit(self, client_id, **rates):
        """Sets quotas, such as `consumer_byte_rate`."""
        changes = [(key, rate, False) for key, rate in rates.items()]
        await self.send_any(_AlterClientQuotas([([("client-id", client_id)], changes)], False))

    async def elect_preferred_leaders(self):
        await self.send_any(_ElectPreferredLeaders(None, 4_000))

    async def allow(self, user, operation, resource, name):
        request = CreateAclsRequest(
            _RESOURCES[resource], name, _LITERAL, f"User:{user}", "*", _OPERATIONS[operation], _ALLOW
        )
        check((await self.send_any(request)).creation_responses[0][0])
