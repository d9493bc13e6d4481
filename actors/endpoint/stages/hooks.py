"""The two stages that run call hooks: one on a call's arguments, and one on its result."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Final

import attrs
import msgspec

from actors import errors
from actors.audit import HookRecord
from actors.catalog import Kind
from actors.permissions import Decision, RuleMatch
from actors.principal import LOCAL
from transports.jsonrpc import Fields, RpcError, pack, raw, size_of, without
from transports.members import MAX_MEMBERS
from transports.protocol import failure

from ..active_requests import Waiting
from ..client_lifetimes import client_name
from ..hooks.contract import HookAnswer, HookBusy, HookFailed, error_as_result, hook_arguments
from ..hooks.queue import HookQueue
from ..hooks.runner import HookRunner
from ..hooks.tool_calls import HookTools
from ..parts import EndpointParts
from ..request import ClientRequest
from ..routing import Routing
from ..settings import FROM_HOOK_FUNCTION, EndpointSettings
from ..tool_matches import ToolMatches
from ..views import Views
from .context import CallContext, invalid_arguments, tool_changed
from .input_required import InputRequiredStage
from .route import param_headers

_BIG_RESULT: Final = 64 << 10  # A smaller one is held whether or not there is room.


@attrs.frozen
class BeforeHooksStage:
    """It also finds the after-hooks, since a reload may remove the tool before those run."""

    _matches: ToolMatches[HookRunner]
    _queues: Mapping[object, HookQueue]
    _views: Views
    _routing: Routing

    @classmethod
    def of(cls, parts: EndpointParts, settings: EndpointSettings) -> "BeforeHooksStage":
        tools, queues = HookTools(parts.catalog, parts.pool), parts.hook_queues
        rules = {
            HookRunner(hook, tools, parts.lifetimes, parts.scheduler, queues): hook.tools
            for hook in settings.hooks
        }
        matches = ToolMatches(rules, settings.policies[LOCAL.name].workspace, parts.views)
        return cls(matches, queues, parts.views, parts.routing)

    def run(self, call: CallContext) -> Waiting | None:
        if queue := self._queues.get(call.tool.server):
            call.on_response = queue.note_other_call()
        runners = self._matches.of(call.tool, call.request)
        if _is_from_hook_function(call.request.parent or call.request):
            call.params = without(call.params, FROM_HOOK_FUNCTION)
            runners = [each for each in runners if not callable(each.hook.target)]
        if not runners:
            return None
        # Encoded afresh: of a key given twice, the server must get the value that hooks see.
        call.params = call.params | {"arguments": raw(call.checked_arguments())}
        call.is_hooked = True
        call.after_hooks = [each for each in runners if each.hook.phase == "after"]
        before = [each for each in runners if each.hook.phase == "before"]
        return self._run_hooks(call, before) if before else None

    async def _run_hooks(self, call: CallContext, runners: list[HookRunner]) -> None:
        request, tool = call.request, call.rules.name
        for runner in runners:
            try:
                answer = await _ask(runner, call, None)
            except HookBusy:
                _note_denial(call, runner)
                raise errors.busy("A hook that checks this call") from None
            except HookFailed as error:
                _note_denial(call, runner)
                said = f"This call of {tool} did not run, because a hook failed: {error}."
                return request.answer(failure(said))
            if answer.action == "deny":
                _note_denial(call, runner)
                said = f"This call of {tool} is denied by a hook, and did not run. {answer.reason}"
                return request.answer(failure(said.rstrip()))
            if answer.replacement is not None:
                _replace_arguments(call, answer.replacement)
        # A reload may have come meanwhile, or a change of the tool.
        if await self._routing.find(request, Kind.TOOLS, call.tool.exposed) != call.tool:
            return request.answer(tool_changed())
        call.rules = self._views.seen_by(request).tool_rules(call.tool)


@attrs.frozen
class AfterHooksStage:
    """It runs the stage that takes the server's response, so that hooks see an error too."""

    _response: InputRequiredStage

    def run(self, call: CallContext) -> Waiting | None:
        if call.on_response:
            call.on_response()
        return self._take_response(call) if call.after_hooks else self._response.run(call)

    async def _take_response(self, call: CallContext) -> None:
        try:
            if waiting := self._response.run(call):
                await waiting
        except RpcError as error:
            ran = f"This call of {call.rules.name} may have run, and ended with an error that"
            if (result := await _checked(call, shown := error_as_result(error), ran)) is shown:
                raise
        else:
            ran = f"{call.rules.name} did run, but its result"
            if (result := await _checked(call, call.result, ran)) is call.result:
                return
        # The call history keeps the server's response.
        call.result = call.forwarded.response = _valid_for_client(call, result)


def _is_from_hook_function(request: ClientRequest) -> bool:
    return request.client_context.native and FROM_HOOK_FUNCTION in request.params


async def _checked(call: CallContext, result: Fields, subject: str) -> Fields:
    """Return the very same result, unless a hook has replaced or withheld it."""
    with _holding(call, result):
        for runner in call.after_hooks:
            try:
                answer = await _ask(runner, call, result)
            except HookFailed as error:
                call.is_withheld = True
                return failure(f"{subject} is withheld, because a hook failed: {error}.")
            if answer.action == "deny":
                call.is_withheld = True
                return failure(f"{subject} is withheld by a hook. {answer.reason}".rstrip())
            result = answer.replacement or result
    return result


async def _ask(runner: HookRunner, call: CallContext, result: Fields | None) -> HookAnswer:
    """Raises HookFailed, unless the hook allows on error."""
    hook, request = runner.hook, call.request
    given = hook_arguments(
        hook.phase, client_name(request), call.rules.name, call.arguments, result
    )
    try:
        answer = await runner.ask(request, given)
    except HookFailed as error:
        call.hook_records += (HookRecord(hook.name, hook.phase, "error"),)
        if isinstance(error, HookBusy) or not hook.allows_on_error:
            raise
        return HookAnswer("allow")
    call.hook_records += (HookRecord(hook.name, hook.phase, answer.action),)
    return answer


def _note_denial(call: CallContext, runner: HookRunner) -> None:
    call.rule_match = RuleMatch(Decision.DENY, denied_by=f"hook {runner.hook.name}")


def _replace_arguments(call: CallContext, arguments: Fields) -> None:
    if fixed := call.tool.fixed:  # The config has the last word on these.
        kept = {name: value for name, value in call.arguments.items() if name in fixed.fixed_names}
        arguments = fixed.without(arguments) | kept
    if len(arguments) > MAX_MEMBERS:
        raise invalid_arguments()
    call.params = call.params | {"arguments": (encoded := raw(arguments))}
    call.has_replaced_arguments = True
    call.param_headers = param_headers(call, call.tool)
    if not call.request.status.has_ended:
        memory, size = call.request.shares.memory, len(encoded)
        memory.add(size)
        call.request.when_ended(lambda _: memory.give_back(size))


@contextmanager
def _holding(call: CallContext, result: Fields) -> Iterator[None]:
    """Count a result in its client's memory while it waits for hooks. Raises RpcError."""
    memory, size = call.request.shares.memory, size_of(result)
    if size > _BIG_RESULT and not memory.make_room(2 * size):  # A hook is sent a copy.
        raise errors.result_dropped()
    memory.add(size)
    try:
        yield
    finally:
        memory.give_back(size)


def _valid_for_client(call: CallContext, result: Fields) -> Fields:
    """With an output schema, clients take no result without structured content but an error."""
    if "structuredContent" in result or not call.is_direct or call.request.client_context.native:
        return result
    is_typed = "outputSchema" in msgspec.json.decode(call.tool.body, type=Fields)
    return result | pack({"isError": True}) if is_typed else result
