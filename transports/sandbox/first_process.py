"""The first program that runs in a sandbox. It hands the runtime a way in, and becomes the server.

A socket stays in the network namespace in which it was made. So this opens the proxy's port inside
the sandbox, and the runtime accepts connections on it from outside, with no process between them.

It runs as a script, so it imports nothing of ours. Its argument is the descriptor of a socket:

1. It reads the command, the environment and the ports to forward, up to the end of the stream.
2. It sends one byte with the listening sockets, the proxy's first.
3. The socket closes as the command starts. If that cannot start, the error's number comes first.
"""

import sys

assert sys.platform == "linux"

import marshal
import os
import signal
import socket
from contextlib import suppress

_PROXY_VARIABLES = "http_proxy", "https_proxy", "all_proxy"


def main(descriptor: int) -> None:
    channel = socket.socket(fileno=descriptor)
    channel.set_inheritable(False)
    argv, env, ports = marshal.loads(channel.makefile("rb").read())
    forwarded = []
    for port in ports:
        with suppress(PermissionError):  # One below 1024 is reached only through the proxy.
            forwarded.append(socket.create_server(("127.0.0.1", port)))
    proxy = socket.create_server(("127.0.0.1", 0))
    socket.send_fds(channel, [b"."], [each.fileno() for each in (proxy, *forwarded)])

    url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
    proxies = dict.fromkeys(_PROXY_VARIABLES, url) | {"no_proxy": ""}
    env |= proxies | {name.upper(): value for name, value in proxies.items()}
    env["NODE_USE_ENV_PROXY"] = "1"
    for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores these, and exec keeps that.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        channel.sendall(str(error.errno).encode())


if __name__ == "__main__":
    main(int(sys.argv[1]))
