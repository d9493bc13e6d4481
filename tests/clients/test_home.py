"""The scratch home notices a request that is not for 127.0.0.1."""

import pytest

pytestmark = pytest.mark.clients


async def test_a_request_for_another_host_fails_the_test(home):
    url = home.proxies["http_proxy"].replace("127.0.0.1", "localhost")
    with pytest.raises(AssertionError, match="tried to leave"):
        await home.run("node", "-e", f"fetch('{url}').catch(() => {{}})")
    assert "localhost" in home.refused[0]
