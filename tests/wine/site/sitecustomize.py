"""What Python needs under Wine and not on Windows. It is copied into Wine's environment alone."""

import importlib.abc
import importlib.machinery
import os
import sys


class TrioPatcher(importlib.abc.MetaPathFinder):
    """Wine lacks SIO_BSP_HANDLE_SELECT, with which trio looks for layered socket providers.

    The patch waits until trio is imported, since most processes do without it.
    """

    def find_spec(self, name, path, target=None):
        if name != "trio._core._io_windows":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_patch(module):
            execute(module)
            original = module._get_underlying_socket
            module._get_underlying_socket = lambda sock, which=None: original(sock)

        spec.loader.exec_module = execute_and_patch
        return spec


# The checkout's own caches are those of Linux's Python, and hold its paths.
sys.pycache_prefix = os.path.join(sys.prefix, "pycache")
sys.meta_path.insert(0, TrioPatcher())
