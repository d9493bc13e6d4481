"""Credentials that are fetched and renewed, and the files that they rest on."""

import pytest
import trio

from transports.credentials.bearers import FetchedBearer
from transports.link import Unreachable


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (KeyError("planted"), "KeyError"),
        (ExceptionGroup("planted", [TypeError("planted")]), "TypeError"),
        (PermissionError(13, "Permission denied", "planted"), "Permission denied"),
    ],
)
async def test_any_exception_fails_those_who_wait_and_shows_no_secret(
    nursery, caplog, error, words
):
    async def source():
        if errors:
            raise errors.pop()
        return {"authorization": "good"}

    async def wait():
        with pytest.raises(Unreachable, match=words) as caught:
            await credentials.headers()
        assert "planted" not in str(caught.value)

    errors, noted = [error], []
    credentials = FetchedBearer(nursery, noted.append, source, "advice")
    async with trio.open_nursery() as callers:
        for _ in range(3):
            callers.start_soon(wait)
    assert words in caplog.text and "planted" not in caplog.text
    assert await credentials.headers() == {"authorization": "good"} and noted == ["good"]
