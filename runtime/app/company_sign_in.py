"""Company sign-in, for as long as the runtime runs: it is there while the config asks for it."""

import importlib
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec
import trio

from actors.principal import Principal
from actors.public_url import PublicUrl
from runtime.config import Config, ConfigError
from transports.credentials.bearers import load_token_store
from transports.link import Unreachable

from .settings import client_entries, required_scopes
from .shared_state import REVOCATIONS, SharedState

if TYPE_CHECKING:
    from mcp.client.oauth import OAuthStore

    from actors.sign_in.pages import PageHandler
    from actors.sign_in.server import ProviderTokens, SignInServer


class CompanySignIn:
    def __init__(self, shared: SharedState | None = None) -> None:
        # By a path of one segment, such as "/connections". Its handler gets those below it too.
        self.pages: dict[str, PageHandler] = {}
        self.server: SignInServer | None = None
        self._store: OAuthStore | None = None
        self._shared = shared
        if shared:
            shared.changes.listen(REVOCATIONS, self._revoked_elsewhere)
            shared.changes.keep_in_sync(self._sync)

    async def prepare(self, config: Config) -> "SignInServer | None":
        """Make the `server` for a config that is about to be applied. Raises ConfigError."""
        auth, url = config.auth, config.endpoint.public_url
        if not (auth and auth.client_id and url):
            return None
        await trio.to_thread.run_sync(importlib.import_module, "actors.sign_in.server")
        from actors.sign_in.errors import SignInUnavailable
        from actors.sign_in.lasting import SignInReplicas
        from actors.sign_in.server import SignInServer
        from actors.sign_in.settings import ProviderSettings, SignInSettings

        settings = SignInSettings(
            public_url=PublicUrl.parse(url),
            provider=ProviderSettings(
                issuer=auth.issuer,
                client_id=auth.client_id,
                client_secret=auth.client_secret,
                jwks_url=auth.jwks_url,
                scopes=auth.provider_scopes,
            ),
            scopes=required_scopes(auth),
            entries=client_entries(config),
            toolsets=tuple(config.toolsets),
        )
        shared = self._shared
        replicas = None
        if shared:
            keys = shared.cluster.keys
            replicas = SignInReplicas(keys, self._announce_revoked, shared.wait_for_write_back)
        try:
            if not self._store:
                self._store = (await load_token_store(shared.store if shared else None)).store
            return await SignInServer.open(settings, self._store, self.pages, self.server, replicas)
        except (Unreachable, SignInUnavailable) as error:
            raise ConfigError(config.path, f"auth.client_id: {error}") from None

    async def provider_tokens(self, principal: Principal) -> "ProviderTokens":
        """Return a person's current tokens. Raises SignInNeeded or SignInUnavailable."""
        from actors.sign_in.errors import SignInNeeded

        if not self.server:
            raise SignInNeeded("no one signs in through the runtime without auth.client_id")
        return await self.server.provider_tokens(principal)

    async def _announce_revoked(self, grant: str, until: int) -> None:
        assert self._shared
        await self._shared.changes.announce(REVOCATIONS, msgspec.msgpack.encode((grant, until)))

    def _revoked_elsewhere(self, payload: bytes) -> None:
        if self.server:
            grant, until = msgspec.msgpack.decode(payload, type=tuple[str, int])
            self.server.lasting.access_tokens.note_revoked(grant, until)

    async def _sync(self) -> None:
        if self.server and self._shared:
            from actors.sign_in.errors import SignInUnavailable

            with suppress(SignInUnavailable):
                if await self.server.lasting.sync():
                    await self._shared.changes.ask_others_to_sync()
