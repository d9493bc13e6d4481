"""Several entries with one URL, and the login that version 0.1 stored for a URL."""

import attrs
import pytest
from mcp.client.oauth import OAuthError

from runtime.cli.login import _log_out
from runtime.config import load
from transports import storage
from transports.credentials import login, records
from transports.credentials.token_store import open_token_store

NEEDS_LOGIN = "runtime login"


async def log_in_as(user, name):
    user.turn(account=name)
    await user.log_in(name)


async def log_in_as_released(user, name):
    """Stores what 0.1 did: tokens under no account, and a record that is named after the URL."""
    user.turn(account="earlier")
    server = attrs.evolve(user.server(name), account=None)
    await login.log_in(server, open_token_store(), user.paste)
    folder = storage.state_folder() / "logins"
    next(folder.glob("left-*")).unlink()
    assert [path.name for path in folder.iterdir()] == [f"{storage.digest(server.url)}.json"]


async def test_two_entries_with_one_url_are_two_accounts(user):
    user.configure("work", "home")
    await log_in_as(user, "work")
    assert NEEDS_LOGIN in await user.call("home") and await user.call("work") == "work"
    await log_in_as(user, "home")
    user.turn(expire=True)
    assert [await user.call("work"), await user.call("home")] == ["work", "home"]
    assert await user.log_out("home")
    assert NEEDS_LOGIN in await user.call("home") and await user.call("work") == "work"


async def test_a_login_goes_with_the_name_and_the_url_in_any_config(user):
    user.configure("work")
    await log_in_as(user, "work")
    user.configure("renamed")
    assert NEEDS_LOGIN in await user.call("renamed")
    user.config = user.config.with_name("other.json")
    user.configure("work")
    assert await user.call("work") == "work"


async def test_entries_share_a_released_login_without_reusing_its_refresh_token(user):
    user.configure("work", "home")
    await log_in_as_released(user, "work")
    for name in "work", "home":
        user.turn(expire=True)
        assert await user.call(name) == "earlier"
    assert "reuse" not in user.turn()["counts"]
    await log_in_as(user, "home")
    assert [await user.call("work"), await user.call("home")] == ["earlier", "home"]
    await user.log_out("home")
    assert NEEDS_LOGIN in await user.call("home") and await user.call("work") == "earlier"


async def test_a_released_login_is_revoked_when_its_last_entry_logs_out(user):
    user.configure("work", "home")
    await log_in_as_released(user, "work")
    config = load(user.config)
    assert "stays with work" in await _log_out(config, config.servers["home"], None)
    assert NEEDS_LOGIN in await user.call("home") and await user.call("work") == "earlier"
    assert await user.log_out("work")
    assert NEEDS_LOGIN in await user.call("work")


async def test_a_released_login_survives_a_renaming_and_serves_no_added_entry(user):
    user.configure("work")
    await log_in_as_released(user, "work")
    for name in "work", "renamed":
        user.configure(name)
        assert await user.call(name) == "earlier"
    user.configure("renamed", "added")
    assert NEEDS_LOGIN in await user.call("added")


async def test_a_released_login_does_not_return_after_it_was_replaced(user):
    user.configure("work")
    await log_in_as_released(user, "work")
    await log_in_as(user, "work")
    user.configure("renamed")
    assert NEEDS_LOGIN in await user.call("renamed")


async def test_a_login_that_fails_leaves_the_released_one_and_its_issuer(user):
    user.configure(client_id="desk")
    await log_in_as_released(user, "s")
    user.turn(resource={"authorization_servers": [f"{user.origin}/another"]})
    with pytest.raises(OAuthError, match="not your client's issuer"):
        await user.log_in()
    assert (await records.LoginRecords(user.server()).login()).issuer == user.origin
    assert await user.call() == "earlier"
