"""Credentials that are fetched and renewed, and the files that they rest on."""

import json
import ssl
import time

import attrs
import httpx
import jwt
import keyring
import pytest
import trio
import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from mcp.client.oauth import OAuthError

from tests.support.remotes import Scripted
from tests.support.system import owner_only
from transports import storage
from transports.credentials import OAuthSettings, ProtectedResource, login, oauth, records
from transports.credentials.bearers import FetchedBearer, OAuthBearer
from transports.credentials.store_key import KEY_VARIABLE
from transports.credentials.token_store import open_token_store
from transports.http.listener import serve_http
from transports.link import Unauthorized, Unreachable
from transports.remote import Rejection, network

SERVER = ProtectedResource("http://127.0.0.1/mcp", login_command="runtime login")


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    """Keeps each test away from the user's own files and keychain."""
    monkeypatch.setattr(storage, "state_folder", lambda: tmp_path)
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    monkeypatch.setattr(keyring, "set_password", lambda *_: None)
    monkeypatch.setattr(keyring, "get_password", lambda *_: None)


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


async def test_a_source_is_asked_again_only_after_a_requests_first_rejection(nursery):
    async def source():
        return {"authorization": next(tokens)}

    tokens = iter("abc")
    credentials = FetchedBearer(nursery, print, source, "advice")
    assert await credentials.renew(Rejection(401, "", await credentials.headers()))
    assert not await credentials.renew(Rejection(401, "", await credentials.headers(), earlier=1))


async def test_only_a_403_for_want_of_a_scope_is_a_matter_for_a_login(nursery):
    credentials = OAuthBearer(nursery, print, SERVER)
    for challenge, remedy in ("", "does not allow"), ("insufficient_scope", "runtime login"):
        rejection = Rejection(403, challenge, await credentials.headers())
        assert not await credentials.renew(rejection) and remedy in credentials.remedy(rejection)
        assert bool(await records.LoginRecords(SERVER).refusal()) == bool(challenge)


async def test_a_refusal_holds_for_a_while_and_for_the_same_settings(nursery, monkeypatch):
    await records.LoginRecords(SERVER).save_refusal(401, "")
    with pytest.raises(Unauthorized):
        await OAuthBearer(nursery, print, SERVER).headers()
    other = attrs.evolve(SERVER, oauth=OAuthSettings(client_id="other"))
    assert await OAuthBearer(nursery, print, other).headers() == {}
    later = time.time() + records.REFUSAL_LIFETIME + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert await OAuthBearer(nursery, print, SERVER).headers() == {}


def test_a_short_key_is_refused(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "short")
    with pytest.raises(Unreachable, match="32 characters"):
        open_token_store()


async def test_a_wrong_key_overwrites_nothing(monkeypatch):
    for key in "ab":
        monkeypatch.setenv(KEY_VARIABLE, key * 32)
        await login.set_account_token(SERVER.url, open_token_store(), key)
    monkeypatch.setenv(KEY_VARIABLE, "a" * 32)
    assert await open_token_store().store.get(login.account_key(SERVER.url)) == "a"


@pytest.mark.parametrize(
    ("record", "words"),
    [("{ half", "cannot be opened"), ('{"keychain_entry": "gone"}', "Unlock the keychain")],
)
def test_a_key_that_is_out_of_reach_is_not_replaced(tmp_path, record, words):
    open_token_store()
    (path,) = tmp_path.rglob("key.json")
    assert owner_only(path) and json.loads(path.read_text())["key"]
    path.write_text(record)
    with pytest.raises(Unreachable, match=words):
        open_token_store()
    assert path.read_text() == record


def test_a_keychain_that_raises_an_error_of_its_own_gives_way_to_a_file(monkeypatch):
    def refuse(*_):
        raise Exception(1312, "CredWrite", "A specified logon session does not exist.")

    for name in "set_password", "get_password":
        monkeypatch.setattr(keyring, name, refuse)
    assert "owner-only file" in open_token_store().protection


async def test_a_redirect_with_another_state_is_ignored(nursery):
    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    origin = f"http://127.0.0.1:{listener.socket.getsockname()[1]}"
    handler = login._RedirectHandler(origin, "ours")
    nursery.start_soon(serve_http, [listener], handler)
    async with httpx.AsyncClient(trust_env=False) as browser:
        for state, status in ("theirs", 404), ("ours", 200):
            assert (await browser.get(f"{origin}/?state={state}")).status_code == status
    assert handler.url == f"{origin}/?state=ours"


async def test_metadata_from_https_may_name_no_plain_endpoint(nursery, monkeypatch):
    authority = trustme.CA()
    ours, theirs = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.configure_trust(ours)
    authority.issue_cert("127.0.0.1").configure_cert(theirs)
    monkeypatch.setattr(network, "tls_context", lambda: ours)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    origin = f"https://127.0.0.1:{listener.socket.getsockname()[1]}"
    metadata = {
        "issuer": origin,
        "authorization_endpoint": f"{origin}/authorize",
        "token_endpoint": f"{origin.replace('https', 'http')}/token",
        "response_types_supported": ["code"],
    }
    server = Scripted(GET=lambda m, _, response: response.send(200, json.dumps(metadata).encode()))
    nursery.start_soon(serve_http, [trio.SSLListener(listener, theirs)], server)
    settings = OAuthSettings(client_id="c", auth_server_metadata_url=f"{origin}/metadata")
    with pytest.raises(OAuthError, match="not https"):
        await oauth.server_auth(attrs.evolve(SERVER, oauth=settings), open_token_store(), None)


@pytest.mark.parametrize("algorithm", ["ES256", "RS256"])
async def test_a_private_key_signs_a_short_lived_assertion(tmp_path, algorithm):
    if algorithm == "ES256":
        key = ec.generate_private_key(ec.SECP256R1())
    else:
        key = rsa.generate_private_key(65537, 2048)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (path := tmp_path / "key.pem").write_bytes(
        key.private_bytes(*form, serialization.NoEncryption())
    )
    sign = await oauth._signer("client", path)
    claims = jwt.decode(await sign("issuer"), key.public_key(), [algorithm], audience="issuer")
    assert claims["sub"] == "client" and claims["exp"] - claims["iat"] == 300
    path.write_text("not a key")
    with pytest.raises(OAuthError, match="unencrypted RSA or EC"):
        await oauth._signer("client", path)
