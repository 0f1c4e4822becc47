from tests.client.conftest import client, crew, quick_url, url

__all__ = ["client", "crew", "quick_url", "url"]
