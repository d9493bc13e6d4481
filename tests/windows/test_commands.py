"""The commands on Windows: signals, the console, text in pipes, and Credential Manager."""

import json
import subprocess
import sys

import keyring
import pytest
import trio
from click.testing import CliRunner

from runtime.cli import main
from tests.support import gateway as gateways
from tests.support.gateway import PATIENCE, alive, said, until
from tests.support.system import only_on_windows
from transports.credentials import secret_store, store_key

pytestmark = only_on_windows

# The runtime, which runs a statement in a thread once the file `now` is there.
WITH_EVENT = """
import os, runpy, signal, threading, time
from runtime.terminal import windows
def wait():
    while not os.path.exists("now"):
        time.sleep(0.05)
    {}
threading.Thread(target=wait, daemon=True).start()
runpy.run_module("runtime")
"""
# Types at the prompt of `secret set`, in a console. Prints the status, the mode and the screen.
TYPIST = """
import json, msvcrt, os, subprocess, sys, win32console as c
keys, screen = os.open("CONIN$", os.O_RDWR), os.open("CONOUT$", os.O_RDWR)
keyboard, display = map(c.PyConsoleScreenBufferType, map(msvcrt.get_osfhandle, [keys, screen]))
argv, mode = [sys.executable, "-m", "runtime", "secret", "set", "K"], keyboard.GetConsoleMode()
command = subprocess.Popen(argv, stdin=keys, stdout=screen, stderr=subprocess.PIPE)
assert command.stderr.read(12) == b"Value of K: "
events = []
for character in json.loads(sys.argv[1]):
    events.append(event := c.PyINPUT_RECORDType(c.KEY_EVENT))
    event.Char, event.KeyDown, event.RepeatCount = character, True, 1
    event.VirtualKeyCode = 13 if character == "\\r" else 0
keyboard.WriteConsoleInput(events)
complaint = command.stderr.read().decode()
shown = display.ReadConsoleOutputCharacter(400, c.PyCOORDType(0, 0))
is_restored = keyboard.GetConsoleMode() == mode and not keyboard.GetNumberOfConsoleInputEvents()
print(json.dumps([command.wait(), is_restored, shown + complaint]))
"""


@pytest.mark.parametrize(
    ("event", "lets_calls_finish"),
    [
        ("os.kill(0, signal.CTRL_C_EVENT)", False),
        # Wine delivers neither of these, so each begins where Windows would have handed it over.
        ("signal.raise_signal(signal.SIGBREAK)", True),
        ("windows._on_console_event(windows.win32con.CTRL_CLOSE_EVENT)", False),
    ],
    ids=["ctrl-c", "ctrl-break", "close"],
)
async def test_run_stops_cleanly(gateway, monkeypatch, event, lets_calls_finish):
    monkeypatch.setattr(gateways, "RUNTIME", [sys.executable, "-c", WITH_EVENT.format(event)])
    # Its own console, so that Ctrl-C reaches nothing else.
    monkeypatch.setattr(gateways, "OWN_GROUP", {"creationflags": subprocess.CREATE_NO_WINDOW})
    client = await gateway.serve({"p": gateway.puppet()})
    server = int(said(await client.call("mcp__p__pid")))

    async def slow_call():
        assert said(await client.call("mcp__p__sleep", seconds=1)) == "slept"

    with trio.fail_after(PATIENCE):
        async with trio.open_nursery() as calls:
            if lets_calls_finish:
                calls.start_soon(slow_call)
                await until(lambda: len(gateway.events("tools/call")) == 2)
            (gateway.folder / "now").touch()
        assert await gateway.process.wait() == 0
    assert not alive(server) and "Traceback" not in gateway.log
    assert not list(gateway.folder.glob("state/*/instances/*"))


async def test_text_passes_pipes_and_arguments_unchanged(gateway):
    await gateway.start({"p": gateway.puppet()})
    call = "call", "--attach", gateway.config, "mcp__p__echo"
    text = "天气 é ${PATH} %PATH% $PATH"
    assert await gateway.command(*call, f"text={text}") == (0, f"{text}\n", "")
    arguments = json.dumps({"text": text}, ensure_ascii=False).encode()
    _, printed, _ = await gateway.command(*call, "-", "--json", stdin=arguments)
    assert json.loads(printed)["content"][0]["text"] == text
    assert "`天*`" in (await gateway.command("logs", gateway.config, "天*"))[2]


@pytest.mark.parametrize(
    ("typed", "stored"), [("hunter2é天\r", "hunter2é天"), ("hunter2\rb\r", None)]
)
async def test_prompt_hides_a_secret_and_never_cuts_it_short(gateway, monkeypatch, typed, stored):
    argv = [sys.executable, "-c", TYPIST, json.dumps(typed)]
    options = {"stdout": subprocess.PIPE, "creationflags": subprocess.CREATE_NO_WINDOW}
    typist = await gateway.launch(argv, **options)
    with trio.fail_after(PATIENCE):
        status, is_restored, shown = json.loads(await typist.stdout.receive_some())
    assert (status, is_restored) == (0 if stored else 2, True) and "hunter2" not in shown
    assert ("Stored" if stored else 'cmd /c "runtime secret set K < FILE"') in shown
    monkeypatch.setenv("XDG_STATE_HOME", gateway.env["XDG_STATE_HOME"])
    assert secret_store.read("K") == stored


async def test_key_is_kept_in_credential_manager(gateway, monkeypatch):
    del gateway.env["PYTHON_KEYRING_BACKEND"]
    _, printed, _ = await gateway.command("secret", "set", "K", stdin="välue\r\n".encode())
    monkeypatch.setenv("XDG_STATE_HOME", gateway.env["XDG_STATE_HOME"])
    record = json.loads((store_key.store_folder() / "key.json").read_text())
    try:
        assert "a key in the system keychain" in printed and record["key"] is None
        assert type(keyring.get_keyring()).__name__ == "WinVaultKeyring"
        assert secret_store.read("K") == "välue"
    finally:
        keyring.delete_password("mcp-actor-runtime", record["keychain_entry"])
    with pytest.raises(store_key.Unreachable, match="does not give it"):
        store_key.load_key()


@pytest.mark.parametrize("action", ["install", "uninstall"])
def test_service_says_what_to_do_instead_and_changes_nothing(tmp_path, monkeypatch, action):
    for name in "USERPROFILE", "XDG_CONFIG_HOME", "XDG_STATE_HOME":
        monkeypatch.setenv(name, str(tmp_path))
    result = CliRunner().invoke(main, ["service", action])
    assert result.exit_code == 1 and "no form on Windows" in result.output
    assert "`runtime attach`" in result.output and not list(tmp_path.iterdir())


def test_nothing_is_asked_of_the_null_device(tmp_path):
    argv = sys.executable, "-m", "runtime", "add", tmp_path / "c.toml", "a", "no-such-program"
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=PATIENCE)
    assert b"a was not added" in done.stderr and b"anyway?" not in done.stderr
