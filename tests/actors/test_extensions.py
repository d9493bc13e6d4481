"""The extensions that the endpoint declares."""

import pytest

from transports.protocol import UI_EXTENSION, Era

from .rig import FakeServer, open_rig


def declaring(name, extensions, speaks=Era.MODERN):
    server = FakeServer(name, speaks=speaks)
    server.capabilities["extensions"] = extensions
    return server


async def declared(*servers, era=Era.MODERN, **sections):
    async with open_rig(*servers, **sections) as rig:
        return (await rig.client(era).open())["capabilities"]["extensions"]


async def vendors(*servers, **sections):
    extensions = await declared(*servers, **sections)
    return {name: each for name, each in extensions.items() if "example" in name}


@pytest.mark.parametrize("era", Era)
async def test_apps_are_declared_before_any_server_has_one(autojump_clock, era):
    assert (await declared(era=era))[UI_EXTENSION] == {}


@pytest.mark.parametrize("client_era", Era)
@pytest.mark.parametrize("server_era", Era)
async def test_vendor_extension_is_passed_on(autojump_clock, client_era, server_era):
    extensions = {"com.example/a": {"level": 2}, "com.example/b": {}}
    assert await vendors(declaring("s", extensions, server_era), era=client_era) == extensions


@pytest.mark.parametrize(
    "name", ["oauth-client-credentials", "enterprise-managed-authorization", "yet-to-come"]
)
async def test_official_extension_that_we_lack_is_not_declared(autojump_clock, name):
    name = f"io.modelcontextprotocol/{name}"
    assert name not in await declared(declaring("s", {name: {}}))


async def test_servers_must_agree_on_settings(autojump_clock):
    servers = [
        declaring(name, {"com.example/same": {"v": 1}, "com.example/differs": {"v": version}})
        for name, version in zip("abc", (1, 2, 1), strict=True)
    ]
    assert await vendors(*servers) == {"com.example/same": {"v": 1}}


async def test_hidden_server_declares_nothing(autojump_clock):
    servers = [declaring(name, {f"com.example/{name}": {}}) for name in "ab"]
    assert await vendors(*servers, permissions={"deny": ["mcp__a"]}) == {"com.example/b": {}}


@pytest.mark.parametrize("extensions", [[1], "x", {"com.example/a": True}, {"example": {}}])
async def test_malformed_declaration_is_left_out(autojump_clock, extensions):
    assert await vendors(declaring("s", extensions)) == {}


async def test_number_of_extensions_is_bounded(autojump_clock):
    assert len(await vendors(declaring("s", {f"com.example/{n}": {} for n in range(999)}))) == 64
