"""What tests do differently on Windows."""

import contextlib
import os
import signal
import subprocess
import sys

import psutil
import pytest

WINDOWS = sys.platform == "win32"
WINE = WINDOWS and "WINEPREFIX" in os.environ
# Options of `Popen` that put a child in a process group of its own.
OWN_GROUP = (
    {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    if WINDOWS
    else {"start_new_session": True}
)


def not_on_windows(reason):
    return pytest.mark.skipif(WINDOWS, reason=f"not on Windows: {reason}")


def not_under_wine(reason):
    """For what Windows itself could run."""
    return pytest.mark.skipif(WINE, reason=f"not under Wine: {reason}")


only_on_windows = pytest.mark.skipif(not WINDOWS, reason="`make windows` runs this")
needs_symlinks = not_under_wine("it makes no symbolic links")


def python_pid(process):
    """On Windows, a venv's python.exe is a launcher, and Python is its child."""
    children = psutil.Process(process.pid).children() if WINDOWS else []
    return (children or [process])[-1].pid  # The host of its console may come before.


def is_venv_launcher(process):
    """A venv's python.exe starts the real one as its child."""
    return WINDOWS and sys.prefix != sys.base_prefix and process.cmdline()[0] == sys.executable


def kill(pid):
    """Ends one process at once, with no clean-up."""
    psutil.Process(pid).kill()


def kill_group(pid):
    """Ends a process that was started with OWN_GROUP, and its children."""
    with contextlib.suppress(ProcessLookupError, psutil.NoSuchProcess):
        if not WINDOWS:
            return os.killpg(pid, signal.SIGKILL)
        for each in [process := psutil.Process(pid), *process.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                each.kill()


def access_list(path):
    """Those whom a file's access list names, on Windows."""
    import win32security

    security = win32security.GetFileSecurity(str(path), win32security.DACL_SECURITY_INFORMATION)
    entries = security.GetSecurityDescriptorDacl()
    trustees = (entries.GetAce(index)[2] for index in range(entries.GetAceCount()))
    return {win32security.LookupAccountSid(None, each)[0] for each in trustees}


def owner_only(path):
    if WINDOWS:
        return access_list(path) <= {os.environ["USERNAME"], "SYSTEM"}
    return not os.stat(path).st_mode & 0o077
