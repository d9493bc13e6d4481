"""The table of methods: the handler of each method in each era."""

from functools import partial

from actors.catalog import Kind
from transports.protocol import Era

from ..call_path import CallPath, stages
from ..dispatcher import MethodHandler, MethodTable, MethodTables
from ..parts import EndpointParts
from ..sessions.keeper import change_session
from ..settings import EndpointSettings
from ..skills.servers import SkillServers
from .completion import CompletionMethod
from .lifecycle import OpeningMethods, ping, set_log_level
from .lists import ListMethods
from .prompts import PromptMethods
from .resources import ResourceMethods
from .skills import SkillMethods
from .subscriptions import SubscriptionMethods
from .tasks import TaskMethods


def method_handlers(parts: EndpointParts, settings: EndpointSettings) -> MethodTables:
    names = None, *settings.toolsets
    return {name: _table(parts, settings.within(name) if name else settings) for name in names}


def _table(parts: EndpointParts, settings: EndpointSettings) -> MethodTable:
    views, routing, notifier = parts.views, parts.routing, parts.notifier
    forwarder, rounds, lifetimes = parts.forwarder, parts.input_rounds, parts.lifetimes
    opening = OpeningMethods(views, routing, notifier, settings)
    lists = ListMethods(views, routing, parts.freshness, notifier, settings)
    prompts = PromptMethods(views, routing, forwarder, rounds, lifetimes)
    skill_servers = SkillServers(views, routing, forwarder)
    skills = SkillMethods(views, skill_servers)
    resources = ResourceMethods(
        views, routing, forwarder, rounds, skill_servers, parts.result_pages, lifetimes, settings
    )
    completion = CompletionMethod(views, routing, forwarder, rounds)
    subscriptions = SubscriptionMethods(
        routing, parts.subscriptions, notifier, parts.requests, parts.tasks
    )
    tasks = TaskMethods(parts.tasks)
    for_servers: dict[str, MethodHandler] = {
        **{kind.method: partial(lists.list, kind) for kind in Kind},
        "tools/call": CallPath(parts.requests, list(stages(parts, settings))),
        "prompts/get": prompts.get,
        "resources/read": resources.read,
        "resources/directory/read": skills.read_directory,
        "skills/list": skills.list,
        "skills/get": skills.get,
        "completion/complete": completion.complete,
    }

    def in_project(handler: MethodHandler) -> MethodHandler:
        return partial(parts.projects.handle, handler) if settings.projects else handler

    def kept(handler: MethodHandler) -> MethodHandler:
        return partial(change_session, parts.kept_sessions, handler)

    common: dict[str, MethodHandler] = {
        **{method: in_project(handler) for method, handler in for_servers.items()},
        "tasks/get": tasks.get,
        "tasks/cancel": tasks.cancel,
    }
    return {
        Era.LEGACY: {
            **common,
            "initialize": opening.open,
            "ping": ping,
            "logging/setLevel": kept(set_log_level),
            "resources/subscribe": kept(in_project(subscriptions.subscribe)),
            "resources/unsubscribe": kept(subscriptions.unsubscribe),
            "tasks/result": tasks.result,
            "tasks/list": tasks.list,
        },
        Era.MODERN: {
            **common,
            "server/discover": opening.open,
            "subscriptions/listen": in_project(subscriptions.listen),
            "tasks/update": tasks.update,
        },
    }
