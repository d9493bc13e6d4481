"""Python as models write it either works, or fails with a remedy."""

import re

import pytest

from actors.script_worker import advice

from .rig import FakeServer
from .script_rig import ECHO, error_of, value_of, with_scripts

CALL = f"call_tool('{ECHO}', {{'n': 3}})"
MAIN = f"async def main():\n    return (await {CALL})['n']\n"


@pytest.mark.parametrize(
    "code",
    [
        f"{MAIN}asyncio.run(main())",
        f"{MAIN}if __name__ == '__main__':\n    print(asyncio.run(main()), end='')",
        f"{MAIN}return await main()",
        f"```python\n{MAIN}await main()\n```\n",
        "```\r\nlen('''\n```'''.strip())\r\n```",
    ],
)
async def test_common_forms_work(running_clock, code):
    async with with_scripts(FakeServer()) as rig:
        assert await value_of(rig.client(), code) == "3"


@pytest.mark.parametrize(
    ("code", "remedy"),
    [
        (f"{CALL}['n']", "Put `await`"),
        (f"json.loads({CALL})", "Put `await`"),
        (f"await asyncio.gather([{CALL}])", "gather(*calls)"),
        (f"await asyncio.gather({CALL}, return_exceptions=True)", "except RuntimeError"),
        (f"await asyncio.wait_for({CALL}, 1)", "Of asyncio"),
        ("async with asyncio.TaskGroup(): pass", "Of asyncio"),
        (f"await call_tool('{ECHO}', n=3)", '{"argument": value}'),
        (f"await {ECHO}(n=3)", "Call a tool as"),
        ("next(n for n in [1])", "next(iter("),
        ("del {1: 2}[1]", ".pop("),
        ("def f(): yield", "Return a list"),
        ("import requests", "You may import"),
        ("open('a')", "Use a tool"),
        ("import sys\nsys.exit()", "Use `return`"),
        ("```py\n1 / 0\n```", "line 2: 1 / 0"),
        (f"(await {CALL})['content']", f"{ECHO} gave a dict with the keys ['n']."),
        (f"await call_tool('{ECHO}', {{'n': map(str, [1])}})", "`list()`"),
        (f"await call_tool('{ECHO}', {{'n': asyncio.gather({CALL})}})", "put `await`"),
    ],
)
async def test_a_common_mistake_gets_its_remedy(running_clock, code, remedy):
    async with with_scripts(FakeServer()) as rig:
        assert remedy in await error_of(rig.client(), code)


async def test_a_main_that_is_never_awaited_is_pointed_out(running_clock):
    async with with_scripts(FakeServer()) as rig:
        assert "`await main()`" in await value_of(rig.client(), f"{MAIN}main()\nprint('done')")


async def test_the_modules_that_are_recommended_exist(running_clock):
    async with with_scripts() as rig:
        told = await error_of(client := rig.client(), "import requests")
        modules = re.search(r"You may import (.*?)\.", told)[1].replace(" and", ",")
        assert await value_of(client, f"import {modules}\n1") == "1"


def test_a_shape_is_short_and_holds_no_values():
    assert advice.shape_of('[{"secret": 1}]') == "a str, which may need `json.loads`"
    shape = advice.shape_of({f"{n}" * 999: "secret" for n in range(999)})
    assert len(shape) < 1000 and "secret" not in shape
