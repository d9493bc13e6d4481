"""Which inherited variables are secrets, and for how long a fetched token is one."""

import json

import pytest

from actors.connection import Cause, Failed
from actors.scrubbing import Secrets
from runtime.app.secrets import MAX_FETCHED, all_secrets, token_collector
from runtime.config import Config, from_table
from runtime.config.secrets import find_inherited_secrets
from tests.actors.rig import FakeServer, open_rig, settle
from transports.link import LinkClosed

HARMLESS = {
    "LANG": "en_US.UTF-8@euro",
    "PATH": "/nix/store/0c5r9vx1k2m3n4p5q6w7y8z9/bin:/usr/bin",
    "PYTHONPATH": "/nix/store/0c5r9vx1k2m3n4p5q6w7y8z9/lib:/usr/lib",
    "XDG_SESSION_DESKTOP": "ubuntu-wayland",
    "PWD": "/",
    "SSH_AUTH_SOCK": __file__,
    "GIT_AUTHOR_NAME": "Ada Lovelace",
    "EDITOR": "emacsclient --tty",
    "KEYMAP": "dvorak",
    "USE_AUTH": "false",
    "MAX_TOKENS": "4096",
}


def test_harmless_variables_are_no_secrets_when_all_are_inherited():
    assert not find_inherited_secrets(HARMLESS, True)


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("GH_TOKEN", "sesame", "sesame"),
        ("PGPASSWORD", "123456", "123456"),
        ("GITHUB_PAT", "sesame", "sesame"),
        ("AWS_SECRET_ACCESS_KEY", "/begins/like+a/path", "/begins/like+a/path"),
        ("DATABASE_URL", "postgres://me:sesame@db/main", "sesame"),
        ("STRIPE", "sk_4eC39HqLyjWDarjtT1zd", "sk_4eC39HqLyjWDarjtT1zd"),
    ],
)
def test_a_secret_is_found_only_if_it_is_inherited(name, value, secret):
    environ = HARMLESS | {name: value}
    assert find_inherited_secrets(environ, True) == {secret}
    listed = find_inherited_secrets(environ, [name, "LANG", "SSH_AUTH_SOCK"])
    assert {secret} <= listed <= {secret, value}
    assert not find_inherited_secrets(environ, False)


def test_a_variable_that_is_listed_is_judged_like_one_in_env():
    assert find_inherited_secrets({"ACCOUNT": "twelve-chars"}, ["ACCOUNT"]) == {"twelve-chars"}


def test_the_password_of_a_proxy_is_always_inherited():
    assert find_inherited_secrets({"HTTPS_PROXY": "http://me:sesame@proxy"}, False) == {"sesame"}


async def test_an_inherited_secret_is_kept_out_of_a_failure(autojump_clock, monkeypatch):
    monkeypatch.setenv("GH_TOKEN", "sesame")
    server = FakeServer(inherit_env=["GH_TOKEN"])
    server.dial_error = LinkClosed("bad key sesame", exit_code=3)
    async with open_rig(server) as rig:
        await settle()
        assert rig.state(server) == Failed(Cause("bad key [redacted]", 3))


async def test_an_inherited_secret_is_kept_out_of_the_audit_log(autojump_clock, monkeypatch):
    monkeypatch.setenv("GH_TOKEN", "sesame")
    audit = {"path": "audit", "arguments": True}
    async with open_rig(FakeServer(inherit_env=True), audit=audit) as rig:
        await rig.client().ask("tools/call", name="mcp__s__echo", arguments={"key": "sesame"})
        await settle()
        assert json.loads((rig.folder / "audit").read_text())["arguments"] == {"key": "[redacted]"}


@pytest.mark.parametrize("inherit", [False, True])
def test_what_the_built_in_shell_inherits_is_secret_too(monkeypatch, tmp_path, inherit):
    monkeypatch.setenv("GH_TOKEN", "sesame")
    config = from_table({"builtin": {"inherit_env": inherit}}, tmp_path / "config.toml")
    assert ("sesame" in all_secrets(config)) is inherit


def test_refreshed_tokens_push_out_only_older_ones_of_the_same_credentials():
    secrets, everywhere = Secrets(["configured"]), all_secrets(Config())
    busy, quiet = token_collector(secrets), token_collector(secrets)
    quiet("the-quiet-token")
    for number in range(1000):
        busy("an-unchanging-header")
        busy(f"Bearer the-token-{number}")
    assert len(set(secrets)) == MAX_FETCHED + 2
    for each in set(secrets), set(everywhere):
        assert {"the-quiet-token", "an-unchanging-header", "the-token-999"} <= each
        assert "the-token-0" not in each


def test_tokens_are_forgotten_with_their_credentials():
    note_secret = token_collector(secrets := Secrets())
    note_secret("a-short-lived-token")
    assert list(secrets) == ["a-short-lived-token"]
    del note_secret
    assert not list(secrets) and "a-short-lived-token" not in all_secrets(Config())
