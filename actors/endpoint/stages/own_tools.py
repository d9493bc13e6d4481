"""The stage that answers `read_result`, and unwraps `call_tool`."""

from contextlib import suppress

import msgspec

from transports.jsonrpc import Fields, raw, read, without
from transports.protocol import failure, text_result

from .. import own_tools
from ..client_lifetimes import ClientLifetimes
from ..result_pages import GONE, ResultPages
from ..settings import EndpointSettings
from .context import CHECKED_PARAMS, CallContext


class OwnToolsStage:
    def __init__(
        self, pages: ResultPages, lifetimes: ClientLifetimes, settings: EndpointSettings
    ) -> None:
        self._pages = pages
        self._lifetimes = lifetimes
        self._settings = settings

    def run(self, call: CallContext) -> None:
        settings = self._settings
        if settings.search and call.name == own_tools.CALL:
            call.params = without(call.params, *CHECKED_PARAMS) | inner_call(call.arguments)
            call.is_direct = False
        if settings.max_result_chars and call.name == own_tools.READ:
            self._read_result(call)

    def _read_result(self, call: CallContext) -> None:
        uri, reader = read(call.arguments, "uri", str) or "", self._lifetimes.of(call.request)
        limit, how = self._settings.max_result_chars, own_tools.how_to_page(self._settings)
        page = self._pages.page(uri, limit, reader, how)
        call.request.answer(failure(GONE) if page is None else text_result(page))


def inner_call(arguments: Fields) -> Fields:
    inner = {key: value for key, value in arguments.items() if key in CHECKED_PARAMS}
    if text := read(inner, "arguments", str):  # Models often give an object as text.
        with suppress(msgspec.DecodeError, RecursionError):
            inner["arguments"] = raw(msgspec.json.decode(text, type=Fields))
    return inner
