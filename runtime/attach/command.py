"""The command itself, with a reading of its usual arguments that needs no click."""

import os
import signal
from pathlib import Path

from runtime.control.instances import lasting_path
from transports.paths import resolved
from transports.storage import default_config

from .joining import Joiner
from .relay import WindowRelay


def parse(words: list[str]) -> tuple[Path, Path | None, str | None] | None:
    """Returns CONFIG, the project and the toolset, or None for whatever click is to explain."""
    options: dict[str, str] = {}
    rest, remaining = [], iter(words)
    for word in remaining:
        option, equals, value = word.partition("=")
        if option in ("--project", "--toolset"):
            options[option] = value if equals else next(remaining, "")
        else:
            rest.append(word)
    if len(rest) > 1 or any(word.startswith("-") for word in rest) or not all(options.values()):
        return None
    project = os.path.expanduser(options.get("--project", ""))
    if project and not os.path.isdir(project):
        return None
    config = Path(rest[0]) if rest else default_config()
    return config, Path(project) if project else None, options.get("--toolset")


def attach(config: Path, project: Path | None, toolset: str | None) -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # A client launches us with no shell to expand a tilde.
    config = lasting_path(Path(os.path.expanduser(config)))
    return WindowRelay(Joiner(config, project and resolved(project), toolset)).run()
