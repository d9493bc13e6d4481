"""What the launcher is asked to start."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs

from ..sandbox.settings import Sandbox


@attrs.frozen
class Command:
    """A program with its arguments, its whole environment and its working folder."""

    argv: Sequence[str] = attrs.field(repr=False)
    env: Mapping[str, str] = attrs.field(repr=False)
    cwd: Path | None = None
    sandbox: Sandbox | None = None
