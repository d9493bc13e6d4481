"""The overrides stage, which puts a tool's fixed arguments in place of any that the caller gave.

A value with a variable or a secret is kept apart from the call's `params`, which have a mark in its
place. So what records a call, or asks a person about it, cannot show that value.
"""

from collections.abc import Mapping

import attrs

from actors import errors
from actors.catalog import FixedArguments
from actors.connection import Pool
from actors.overrides import UNSET, FixedArgument
from transports.jsonrpc import raw
from transports.link import Unreachable
from transports.members import MAX_MEMBERS

from ..active_requests import Waiting
from .context import CallContext, invalid_arguments, tool_changed
from .route import param_headers


@attrs.frozen
class OverridesStage:
    _pool: Pool

    def run(self, call: CallContext) -> Waiting | None:
        if not (fixed := call.tool.fixed):
            return None
        connection = self._pool.get(call.tool.server)
        if connection and connection.spec.per_project:
            return self._fix_in_project(call, fixed)
        _fix(call, fixed, fixed.configured)
        return None

    async def _fix_in_project(self, call: CallContext, fixed: FixedArguments) -> None:
        tool, project = call.tool, call.request.project
        connection = self._pool.get(tool.server)
        if not (connection and connection.spec.project_arguments and project):
            return call.request.answer(tool_changed())
        try:
            values = await connection.spec.project_arguments(project, tool.original)
        except Unreachable as problem:
            raise errors.unavailable(tool.server, connection.spec.scrub(str(problem))) from None
        if (
            values.keys() != fixed.configured.keys()
            or self._pool.get(tool.server) is not connection
        ):
            return call.request.answer(tool_changed())
        _fix(call, fixed, values)


def _fix(call: CallContext, fixed: FixedArguments, values: Mapping[str, FixedArgument]) -> None:
    if UNSET in values.values():
        raise errors.unavailable(call.tool.server, "its entry has a fault; see `runtime status`")
    # Encoded afresh, so that no key is there twice.
    arguments = fixed.without(call.checked_arguments()) | fixed.shown(values)
    if len(arguments) > MAX_MEMBERS:
        raise invalid_arguments()
    call.params = call.params | {"arguments": raw(arguments)}
    call.hidden_arguments = fixed.hidden(values)
    call.param_headers = param_headers(call, call.tool)
