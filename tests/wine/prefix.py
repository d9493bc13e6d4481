"""A Wine prefix: one stand-in for a Windows machine, with a server process of its own."""

import os
import subprocess
import threading

from tests.interop import stock

LAST_OUTPUT_TIMEOUT = 10
# Rust's standard library needs ProcessPrng, which Wine 8 lacks. RtlGenRandom does the same job.
PROCESS_PRNG = "LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n"


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


class Prefix:
    """Its processes keep to one core. Each call goes to Wine's server, at half the cost there."""

    def __init__(self, core):
        self._core = core
        self._folder = stock.HOME / f"wine-{core}"
        stock.once(self._folder.name, self._build)

    def _build(self, folder):
        self.check("winecfg", "-v", "win10")
        library = folder / "drive_c/windows/system32/bcryptprimitives.dll"
        if not library.exists():
            (exports := folder / "exports.def").write_text(PROCESS_PRNG)
            stock.run("ld", "-m", "i386pep", "--shared", "--entry", "0", "-o", library, exports)

    def run(self, *argv, env=None, show=print):
        """Returns a program's status. Python under Wine cannot use a file as its stdout."""
        # Windows has none of these, and Wine is not to offer to install .NET or Gecko.
        unix = "PYTHON", "XDG_", "SHELL"
        variables = {k: v for k, v in os.environ.items() if not k.startswith(unix)} | (env or {})
        variables |= {"WINEPREFIX": str(self._folder), "WINEDEBUG": "-all", "LC_ALL": "C.UTF-8"}
        variables["WINEDLLOVERRIDES"] = "mscoree,mshtml,winemenubuilder.exe="
        process = subprocess.Popen(
            ["taskset", "--cpu-list", str(self._core), "wine", *map(str, argv)],
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="cp1252",
            errors="replace",
        )

        def read():
            for line in process.stdout:
                show(line.rstrip("\n"))

        (reader := threading.Thread(target=read, daemon=True)).start()
        process.wait()
        reader.join(LAST_OUTPUT_TIMEOUT)  # Any process that is left under Wine holds the pipe.
        return process.returncode

    def check(self, *argv):
        if status := self.run(*argv):
            raise SystemExit(f"{argv[0]} failed under Wine, with status {status}.")
