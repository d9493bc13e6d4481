"""The envelope of a call: the `_meta` and capabilities that a server of either era expects."""

from collections.abc import Mapping
from typing import Final

from transports import identity
from transports.jsonrpc import Fields, members, pack, raw, without
from transports.protocol import (
    CLIENT_CAPABILITIES,
    CLIENT_INFO,
    LOG_LEVEL,
    MODERN_VERSION,
    PROTOCOL_VERSION,
    SKILLS_EXTENSION,
    TASKS_EXTENSION,
    UI_EXTENSION,
    Era,
    is_vendors_extension,
)

from .client_class import ClientClass
from .messages import Call, ClientContext, ListCall
from .spec import ServerSpec

_MODERN_META: Final = pack({PROTOCOL_VERSION: MODERN_VERSION, CLIENT_INFO: identity.INFO})
# A session that all classes share declares what some client may turn out to have.
_ANY_CLIENT: Final = ClientClass(
    form_elicitation=True, url_elicitation=True, sampling=True, apps=True
)
_RELAYED: Final = "elicitation", "sampling", "roots", "experimental"
# The other official extensions need something of us: a way to sign in, or to follow a task.
_RELAYED_OFFICIAL: Final = UI_EXTENSION, SKILLS_EXTENSION
_NOTHING: Final = raw({})


def session_capabilities(
    spec: ServerSpec, owner: ClientContext | None, client_class: ClientClass
) -> Mapping[str, object]:
    """Return what we declare to a legacy server, on this owner's own link or on a shared one."""
    if owner:
        return _declare(spec, owner.capabilities) | _tasks_of(owner)
    shared = client_class if spec.class_links else _ANY_CLIENT
    return _declare(spec, shared.capabilities) | ({"roots": _NOTHING} if spec.roots_from else {})


def _declare(spec: ServerSpec, capabilities: Fields) -> Fields:
    declared: Fields = {name: capabilities[name] for name in _RELAYED if name in capabilities}
    if "extensions" in capabilities and (
        extensions := {
            name: settings
            for name, settings in members(capabilities, "extensions").items()
            if name in _RELAYED_OFFICIAL or is_vendors_extension(name)
        }
    ):
        declared["extensions"] = raw(extensions)
    if spec.roots is not None:
        declared["roots"] = _NOTHING
    return declared


def _tasks_of(owner: ClientContext) -> Fields:
    """Return a legacy client's `tasks`, less `list`, which would show other servers' too."""
    if owner.era is Era.MODERN or owner.native or "tasks" not in owner.capabilities:
        return {}
    return {"tasks": raw(without(members(owner.capabilities, "tasks"), "list"))}


def _with_tasks_extension(declared: Fields) -> Fields:
    extensions = members(declared, "extensions") | {TASKS_EXTENSION: _NOTHING}
    return declared | {"extensions": raw(extensions)}


def wire_params(call: Call, spec: ServerSpec, era: Era, progress_token: int | None) -> Fields:
    meta, params = call.meta, call.params
    if progress_token is not None:
        meta = meta | {"progressToken": raw(progress_token)}
    if era is Era.MODERN:
        declared = _declare(spec, call.client_context.capabilities)
        lists_for_tasks = type(call) is ListCall and call.client_context.client_class.tasks
        if call.may_be_task or call.method.startswith("tasks/") or lists_for_tasks:
            declared = _with_tasks_extension(declared)
        meta = meta | _MODERN_META | {CLIENT_CAPABILITIES: raw(declared)}
        if level := call.client_context.wanted_level:
            meta[LOG_LEVEL] = raw(level)
    elif "inputResponses" in params or "requestState" in params:
        params = without(params, "inputResponses", "requestState")
    return params | {"_meta": raw(meta)} if meta else params
