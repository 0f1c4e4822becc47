"""Doing to a Kafka cluster what its administrator would."""

from aiokafka.protocol.admin import CreateAclsRequest, CreateTopicsRequest, DeleteTopicsRequest

from evenhand.bus.kafka.cluster import LATEST, Cluster, check
from evenhand.bus.settings import parse_url
from tests.support.waiting import eventually

_RESOURCES = {"topic": 2, "group": 3, "transactional-id": 5}
_OPERATIONS = {"Read": 3, "Write": 4, "Delete": 6, "DescribeConfigs": 10}
_LITERAL = _ALLOW = 3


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

    async def allow(self, user, operation, resource, name):
        request = CreateAclsRequest(
            _RESOURCES[resource], name, _LITERAL, f"User:{user}", "*", _OPERATIONS[operation], _ALLOW
        )
        check((await self.send_any(request)).creation_responses[0][0])
