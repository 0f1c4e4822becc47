import pytest


@pytest.fixture(params=[False, True], ids=["steady", "restarting"])
def start(request):
    """Makes a cluster. Each story runs twice, the second time with a change of leader before every step."""
    from tests.engine.cluster import Cluster, queues_file

    return lambda *arguments, **keys: Cluster(queues_file(*arguments, **keys), restarting=request.param)
