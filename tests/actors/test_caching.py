"""The caching hints that a client gets with a server's resource."""

import pytest

from transports.protocol import Era

from .rig import open_rig
from .test_relay import join, librarian


async def read_with(answer, client_era=Era.MODERN, server_era=Era.MODERN, **keys):
    server = librarian("s", server_era)
    server.entry |= keys
    server.handlers["resources/read"] = answer
    async with open_rig(server) as rig:
        client = await join(rig, client_era)
        return (await client.ask("resources/read", uri="note://a"))["result"]


def public(asked):
    asked.answer(contents=[], ttlMs=5000, cacheScope="public")


@pytest.mark.parametrize("server_era", Era)
async def test_what_a_server_calls_public_is_private(autojump_clock, server_era):
    result = await read_with(public, Era.MODERN, server_era)
    assert (result["ttlMs"], result["cacheScope"]) == (5000, "private")


@pytest.mark.parametrize("server_era", Era)
async def test_a_legacy_client_gets_no_hints(autojump_clock, server_era):
    assert await read_with(public, Era.LEGACY, server_era) == {"contents": []}


@pytest.mark.parametrize(
    ("given", "passed"), [(None, 0), (-1, 0), ("5", 0), (True, 0), (2.5, 2), (1e300, 2**53 - 1)]
)
async def test_ttl_is_always_valid(autojump_clock, given, passed):
    result = await read_with(lambda asked: asked.answer(contents=[], ttlMs=given))
    assert result["ttlMs"] == passed and isinstance(result["ttlMs"], int)


async def test_result_that_took_input_is_not_to_be_cached(autojump_clock):
    def after_roots(asked):
        if "inputResponses" in asked.params:
            return public(asked)
        asked.answer(resultType="input_required", inputRequests={"r": {"method": "roots/list"}})

    result = await read_with(after_roots, roots=["/srv"])
    assert (result["resultType"], result["ttlMs"]) == ("complete", 0)
