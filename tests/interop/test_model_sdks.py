"""Converted tools and results, against the types of the `anthropic` and `openai` packages."""

import json
import subprocess
import sys

import pytest

from runtime import Result
from tests.interop import stock
from tests.runtime.test_model_apis import IMAGE, measure, text

pytestmark = pytest.mark.interop

RESULTS = [
    Result(content, is_error=is_error)
    for content in ([], [text("a")], [text("a"), IMAGE])
    for is_error in (False, True)
]
# Validation drops unknown keys, and checks an Iterable only as it is read, so each is written back.
CHECK = """
import json, pkgutil, sys, pydantic
adapter = pydantic.TypeAdapter(pkgutil.resolve_name(sys.argv[1]))
for each in json.load(sys.stdin):
    assert json.loads(json.dumps(adapter.validate_python(each), default=list)) == each, each
"""


def check(python, kind, values):
    subprocess.run([python, "-c", CHECK, kind], input=json.dumps(values).encode(), check=True)


def test_anthropic():
    check(sys.executable, "anthropic.types:ToolParam", [measure.to_anthropic()])
    blocks = [each.to_anthropic("id") for each in RESULTS]
    check(sys.executable, "anthropic.types:ToolResultBlockParam", blocks)


def test_openai():
    python = stock.venv("openai", "openai==3.76.1") / "python"
    chat, responses = "openai.types.chat", "openai.types.responses"
    check(python, f"{chat}:ChatCompletionFunctionToolParam", [measure.to_openai()])
    check(python, f"{responses}:FunctionToolParam", [measure.to_openai(responses=True)])
    messages = [each for result in RESULTS for each in result.to_openai("id")]
    check(python, f"{chat}:ChatCompletionMessageParam", messages)
    items = [each for result in RESULTS for each in result.to_openai("id", responses=True)]
    check(python, f"{responses}.response_input_param:FunctionCallOutput", items)
