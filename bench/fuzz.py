"""Coverage-guided fuzzing of our parsers: `python -m bench.fuzz TARGET [libFuzzer's flags]`."""

import sys
from contextlib import suppress

import atheris

with atheris.instrument_imports(include=["actors", "transports"]):
    from pathlib import Path

    from actors.permissions import Decision, Policy, Workspace, check_call, parse_rule
    from transports import decoder, jsonrpc
    from transports.http.parser import BadRequest, RequestParser
    from transports.lines import LineSplitter
    from transports.remote.events import EventParser

# Random bytes would take long to find these by themselves. An input picks its pieces by number.
PIECES = {
    "http": [
        b"POST /mcp HTTP/1.1\r\n",
        b"\r\n",
        b"content-length: ",
        b"transfer-encoding: chunked\r\n",
        b"connection: upgrade\r\nupgrade: h2c\r\n",
        b"expect: 100-continue\r\n",
        b"0\r\n\r\n",
        b"1\r\n",
        b"a: b\r\n",
        b"CONNECT a:1 HTTP/1.1\r\n",
    ],
    "events": [
        b"data:",
        b"id:",
        b"retry:",
        b"event:",
        b"\n\n",
        b"\r\n",
        b"\xef\xbb\xbf",
        b"message",
    ],
    "lines": [
        b'{"jsonrpc":"2.0",',
        b'"id":',
        b'"method":"m"',
        b'"params":{',
        b'"result":{',
        b'"error":',
        b"\\ud800",
        b"null",
        b"1e999",
        b"\n",
        b'"code":',
    ],
    "rules": [
        b"Bash(",
        b"Read(",
        b"Edit(",
        b"WebFetch(domain:",
        b"mcp__",
        b")\n",
        b"**/",
        b"echo ",
        b"$(",
        b"<<E\n",
        b"sh -c ",
        b"for a in ",
        b"; do ",
        b"http://",
    ],
}
WORKSPACE = Workspace(
    root=Path("/nowhere"), config_folder=Path("/"), job_folder=Path("/none"), validation_error=None
)


def either_way(make, data):
    """Whole and byte by byte must agree."""
    whole, split = make(), make()
    result = whole.feed(data)
    assert repr(result) == repr(
        [each for n in range(len(data)) for each in split.feed(data[n : n + 1])]
    )
    return result


def http(data):
    for size in len(data) or 1, 1:
        parser = RequestParser()
        with suppress(BadRequest):
            for start in range(0, len(data), size):
                parser.feed(data[start : start + size])


def events(data):
    for event in either_way(EventParser, data):
        event.message()


def lines(data):
    for line in either_way(LineSplitter, data + b"\n"):
        for decode in decoder.decode, decoder.decode_tolerantly:
            if isinstance(message := decode(line), decoder.Unreadable):
                message = jsonrpc.Failure(message.id, message.error)
            if not isinstance(message, decoder.Batch):
                assert "\n" not in jsonrpc.encode(message).decode()


def rules(data):
    *texts, argument = data.decode(errors="replace").replace(")\n", ")\0").split("\0")
    parsed = []
    for number, text in enumerate(texts):
        with suppress(ValueError):
            parsed.append(parse_rule(text, Decision(number % 3)))
    policy = Policy(tuple(parsed), Decision.ALLOW, workspace=WORKSPACE)
    arguments = jsonrpc.pack(dict.fromkeys(["command", "file_path", "url"], argument))
    for tool in "Bash", "Edit", "WebFetch":
        check_call(policy, policy.builtin_rules(tool), arguments)


def run(data):
    pieces = PIECES[target]
    globals()[target](
        b"".join(pieces[b - 128] if 0 <= b - 128 < len(pieces) else bytes([b]) for b in data)
    )


target = sys.argv.pop(1)
atheris.Setup(sys.argv, run)
atheris.Fuzz()
