"""The table of methods: the handler of each method in each era."""

from functools import partial

from actors.catalog import Kind
from transports.protocol import Era

from ..call_path import CallPath, stages
from ..dispatcher import MethodHandler, MethodTable
from ..parts import EndpointParts
from ..settings import EndpointSettings
from .completion import CompletionMethod
from .lifecycle import OpeningMethods, ping, set_log_level
from .lists import ListMethods
from .prompts import PromptMethods
from .resources import ResourceMethods
from .subscriptions import SubscriptionMethods


def method_handlers(parts: EndpointParts, settings: EndpointSettings) -> MethodTable:
    views, routing, notifier = parts.views, parts.routing, parts.notifier
    forwarder, rounds, lifetimes = parts.forwarder, parts.input_rounds, parts.lifetimes
    opening = OpeningMethods(views, routing, notifier, settings)
    lists = ListMethods(views, routing, notifier, settings)
    prompts = PromptMethods(views, routing, forwarder, rounds, lifetimes)
    resources = ResourceMethods(
        views, routing, forwarder, rounds, parts.result_pages, lifetimes, settings
    )
    completion = CompletionMethod(views, routing, forwarder, rounds)
    subscriptions = SubscriptionMethods(routing, parts.subscriptions, notifier, parts.requests)
    common: dict[str, MethodHandler] = {
        **{kind.method: partial(lists.list, kind) for kind in Kind},
        "tools/call": CallPath(parts.requests, list(stages(parts, settings))),
        "prompts/get": prompts.get,
        "resources/read": resources.read,
        "completion/complete": completion.complete,
    }
    return {
        Era.LEGACY: {
            **common,
            "initialize": opening.open,
            "ping": ping,
            "logging/setLevel": set_log_level,
            "resources/subscribe": subscriptions.subscribe,
            "resources/unsubscribe": subscriptions.unsubscribe,
        },
        Era.MODERN: {
            **common,
            "server/discover": opening.open,
            "subscriptions/listen": subscriptions.listen,
        },
    }
