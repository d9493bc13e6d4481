"""Valkey, nginx and three replicas on loopback, with the example servers. See `make cluster`."""

import argparse
import secrets
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import trio

from tests.interop import stock
from tests.support.gateway import listening
from tests.support.replicas import open_replicas

EXAMPLES = Path(__file__).parents[1] / "examples"
SERVERS = {
    "notes": {"command": sys.executable, "args": [str(EXAMPLES / "notes_server.py")]},
    "maths": {"type": "sdk", "factory": "maths_server:server", "cwd": str(EXAMPLES)},
}


async def serve(folder, ports):
    async with open_replicas(folder) as (replicas, valkey):
        replicas.write(SERVERS, cluster={"secret": secrets.token_hex(32)})
        for port in ports[1:]:
            replicas.add(port).config = replicas.config
        await replicas.start()
        await replicas.balance(ports[0])
        print(f"The endpoint is {replicas.url}, where nginx takes turns among:")
        for each in replicas:
            print(f"  {each.url}  pid {each.process.pid}, log {each.folder / 'log'}")
        print(f"Valkey is at {valkey.url}, pid {valkey.process.pid}.")
        print(f"Saving {replicas.config} reloads every replica. To see them:")
        print(f"  {Path(sys.executable).with_name('runtime')} status {replicas.config}")
        print(f"Ctrl-C stops everything, and deletes {folder}.", flush=True)
        await trio.sleep_forever()


async def serve_until_signal(folder, ports):
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(serve, folder, ports)
            await anext(signals)
            nursery.cancel_scope.cancel()


def main():
    parser = argparse.ArgumentParser(prog="make cluster ARGS=...", description=__doc__)
    about = "nginx's port. The replicas take the next three. 0 picks free ones"
    parser.add_argument("--port", type=int, default=8770, help=about)
    first = parser.parse_args().port
    if not 0 <= first <= 65_532:
        parser.error("--port: expected a number from 0 to 65532")
    ports = [first and first + n for n in range(4)]
    if taken := next(filter(listening, filter(None, ports)), None):
        sys.exit(f"Port {taken} is in use. Stop what listens there, or add ARGS='--port N'.")
    try:
        print("Looking for Valkey and nginx, and installing what is missing", file=sys.stderr)
        stock.valkey(), stock.nginx()
        with tempfile.TemporaryDirectory(prefix="runtime-cluster-") as folder:
            trio.run(serve_until_signal, Path(folder), ports)
    except* (AssertionError, subprocess.CalledProcessError) as group:
        while isinstance(group, BaseExceptionGroup):
            group = group.exceptions[0]
        print(f"The cluster did not start. {group}", file=sys.stderr)
    except* KeyboardInterrupt:
        pass
    else:
        return 0
    return 1


if __name__ == "__main__":
    sys.exit(main())
