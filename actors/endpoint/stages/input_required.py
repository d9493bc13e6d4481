"""The stage that takes the server's response, and first gets the input that it asks for, if any."""

import attrs

from .. import eras
from ..active_requests import Waiting
from ..input_rounds import InputRounds, complete_result
from .context import CallContext


@attrs.frozen
class InputRequiredStage:
    _rounds: InputRounds

    def run(self, call: CallContext) -> Waiting | None:
        if (result := complete_result(call.forwarded.response)) is None:
            return self._go_through_rounds(call)
        call.result = result
        return None

    async def _go_through_rounds(self, call: CallContext) -> None:
        is_one_call = call.approval is not None or call.is_hooked
        call.result = await self._rounds.finish(call.forwarded, is_one_call=is_one_call)
        if not eras.is_complete(call.result):  # The client makes the next round, as a new call.
            call.request.answer(call.result)
