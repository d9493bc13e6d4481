"""The page on which a person connects and disconnects the servers that they log in to."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from functools import lru_cache
from typing import Final
from urllib.parse import unquote, urlencode

from mcp.client.oauth import AuthorizationFailedError, OAuthError, OAuthUnavailableError

from actors.principal import Principal
from actors.sign_in.layout import PageRefusal
from actors.sign_in.pages import Html, Redirect, Visit, WebPage, account_name, html
from actors.token_bucket import TokenBucket
from transports.credentials.advice import explain_failure
from transports.credentials.personal_logins import LoginState, PersonalLogins
from transports.credentials.token_store import TokenStoreOutage

from .connection_urls import PATH, person_digest, person_id

logger = logging.getLogger(__name__)

_STATES: Final[Mapping[LoginState | None, str]] = {
    "authorized": "Connected",
    "lacks_scope": "Needs more access",
    "expired": "Expired",
    "not_authorized": "Not connected",
    None: "Unavailable",
}
_PAGE: Final = """<p class="note">Signed in as {who}</p>
{message}
<table>
<tr><th scope="col">Server</th><th scope="col">State</th><td></td></tr>
{rows}
</table>
{sign_out}"""
_EMPTY_PAGE: Final = "<p>No server needs a login from {who}.</p>\n{sign_out}"
_ROW: Final = """<tr><th scope="row">{name}</th><td>{state}</td><td>
<form method="post" action="{action}">{field}<input type="hidden" name="server" value="{name}">
{buttons}</form></td></tr>"""
_BUTTON: Final = (
    '<button name="action" value="{action}" class="{style}" aria-label="{label} {name}">'
    "{label}</button> "
)
_PEOPLE_COUNTED: Final = 4096


class ConnectionsPage:
    def __init__(
        self,
        logins_of: Callable[[Principal], Mapping[str, PersonalLogins]],
        changed: Callable[[str, Principal], Awaitable[None]],
    ) -> None:
        """`logins_of` gives the servers that a person may connect, by name."""
        self._logins_of = logins_of
        self._changed = changed
        # Each attempt to connect leaves a record in the store, and may register a client.
        self._attempts = lru_cache(_PEOPLE_COUNTED)(lambda person: TokenBucket(20, 0.1))
        self._warnings = TokenBucket(10, 0.1)

    async def __call__(self, visit: Visit) -> WebPage | Redirect:
        match visit.method, visit.path.removeprefix(PATH).strip("/").split("/"):
            case "GET", [""]:
                return await self._show(visit)
            case "POST", [""]:
                return await self._change(visit, visit.form.get("server", ""))
            case "GET", [name, "callback"] | [name, "callback", _]:
                return await self._change(visit, unquote(name))
        raise PageRefusal(404, "There is no such page", f"See {visit.base_url}{PATH}.")

    async def _show(self, visit: Visit) -> WebPage:
        who = account_name(visit.principal.claims)
        if visit.query.get("for") not in (None, person_digest(visit.principal)):
            raise PageRefusal(
                403,
                "This link is for another person",
                f"This browser is signed in as {who}, and the link was given to someone else.",
                "If that account is yours too, open the link in a private window.",
            )
        servers = self._logins_of(visit.principal)
        states = {name: await _state(each, visit.principal) for name, each in servers.items()}
        asked_for = visit.query.get("server")
        rows = [_row(visit, name, state, name == asked_for) for name, state in states.items()]
        template = _PAGE if rows else _EMPTY_PAGE
        message = html("<p>{text}</p>", text=_introduction(asked_for, states))
        body = html(template, who=who, message=message, rows=rows, sign_out=visit.sign_out_form)
        return WebPage("Connections", body)

    async def _change(self, visit: Visit, name: str) -> Redirect:
        if not (logins := self._logins_of(visit.principal).get(name)):
            raise PageRefusal(404, "There is no such server", f"See {visit.base_url}{PATH}.")
        person, page = person_id(visit.principal), f"{visit.base_url}{PATH}"
        try:
            if visit.method == "GET":
                callback = f"{visit.base_url}{visit.path}?{urlencode(visit.query)}"
                await logins.finish(person, visit.session, callback)
                page += f"?{urlencode({'server': name})}"
            elif visit.form.get("action") == "disconnect":
                await logins.delete(person)
            elif self._attempts(person).take():
                return Redirect(await logins.start(person, visit.session))
            else:
                raise PageRefusal(429, "That was too many attempts", "Try again in a minute.")
        except OAuthError as error:
            raise self._refusal(name, logins, error, page) from None
        await self._changed(name, visit.principal)
        return Redirect(page)

    def _refusal(
        self, name: str, logins: PersonalLogins, error: OAuthError, page: str
    ) -> PageRefusal:
        title, again = f"Nothing has changed for {name}", f"You can start again at {page}."
        if isinstance(error, AuthorizationFailedError) and error.reason != "client_rejected":
            return PageRefusal(400, title, f"{error}.", again)
        if self._warnings.take():
            logger.warning("%s: %s", name, explain_failure(error, logins.server))
        if isinstance(error, TokenStoreOutage):
            return PageRefusal(503, title, f"That is because {error}.", again)
        if isinstance(error, OAuthUnavailableError):
            return PageRefusal(503, title, "Its sign-in cannot be reached just now.", again)
        return PageRefusal(502, title, "Its sign-in does not work. The runtime's log says why.")


async def _state(logins: PersonalLogins, principal: Principal) -> LoginState | None:
    try:
        return await logins.state(person_id(principal))
    except OAuthError:  # The other servers are still shown, and connecting this one says why.
        return None


def _introduction(asked_for: str | None, states: Mapping[str, LoginState | None]) -> str:
    if asked_for is None or asked_for not in states:
        return "Once you connect a server, your MCP clients use it as you."
    if states[asked_for] == "authorized":
        return f"{asked_for} is connected. You can close this tab and go back to your MCP client."
    return f"Connect {asked_for}, so that your MCP clients can use it as you."


def _row(visit: Visit, name: str, state: LoginState | None, is_asked_for: bool) -> Html:
    def button(action: str, label: str, style: str = "") -> Html:
        return html(_BUTTON, action=action, label=label, style=style, name=name)

    style = "primary" if is_asked_for and state != "authorized" else ""
    if state in ("not_authorized", None):
        buttons = [button("connect", "Connect", style)]
    else:
        buttons = [button("connect", "Reconnect", style), button("disconnect", "Disconnect")]
    action, field = f"{visit.base_url}{PATH}", visit.form_field
    return html(_ROW, name=name, state=_STATES[state], action=action, field=field, buttons=buttons)
