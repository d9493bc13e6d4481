"""The calls that every client makes, each keyed by words of its tool's description."""

import json

from tests.clients.server import NAMES, OTHERS, SCHEMAS, description, receipt

ARGUMENTS = {name: {"text": "天气"} for name in NAMES + OTHERS}
ARGUMENTS |= {name: arguments for name, (_, arguments) in SCHEMAS.items()}
# These are tools of the reference server `everything`.
IMAGE, STRUCTURED, PROGRESS = "tiny MCP logo", "structured content along", "long running operation"
CALLS = {description(name): arguments for name, arguments in ARGUMENTS.items()} | {
    IMAGE: {},
    STRUCTURED: {"location": "Chicago"},
    PROGRESS: {"duration": 0.2, "steps": 2},
}
PNG_IN_BASE64 = "iVBORw0KGgo"


def holds(result, text):
    """Whether `text` is part of some string in `result`, however the client has wrapped that."""
    return json.dumps(text)[1:-1] in json.dumps(result)


def check(results):
    """Checks the results that are the same for every client."""
    for name in [*NAMES, *SCHEMAS]:
        assert holds(results[description(name)], receipt(name, ARGUMENTS[name]))
    assert holds(results[description("failure")], "The disk is full.")
    assert holds(results[description("error")], "The server refuses.")
    assert holds(results[description("error")], "-31999")
    assert description("denied") not in results
    assert holds(results[IMAGE], PNG_IN_BASE64)
    assert holds(results[STRUCTURED], '"humidity":82')
    assert holds(results[PROGRESS], "operation completed")
