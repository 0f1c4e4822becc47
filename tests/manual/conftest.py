from tests.worker.conftest import site  # noqa: F401 - This is a fixture.
