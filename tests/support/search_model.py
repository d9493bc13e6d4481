"""The real model that tests and benchmarks search with. It is downloaded once, into .stock/."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

from tests.interop import stock

NAME = "Xenova/all-MiniLM-L6-v2"
ENVIRONMENT = {"HF_HOME": str(stock.HOME / "huggingface")}
SERVER = str(Path(__file__).with_name("file_server.py"))


@cache
def folder():
    """Downloads it as the worker does, in a process that has the right environment."""
    find = (
        "from actors.search.worker.model_files import *;"
        f"print(find_model({NAME!r}, Path(), may_download=True))"
    )
    env = os.environ | ENVIRONMENT | {"HF_HUB_DISABLE_TELEMETRY": "1"}
    return Path(subprocess.check_output([sys.executable, "-c", find], env=env, text=True).strip())
