"""Runs git so that it starts none of the programs that a repository's own settings name."""

import os
from typing import Final, Self

import attrs

from runtime.errors import ToolError

from . import system
from .environment import ToolEnvironment, in_thread

DIFF: Final = (
    *("diff", "--no-ext-diff", "--no-textconv", "--no-color", "--no-renames", "--relative"),
    # To look inside a submodule, git would run again there, under that repository's settings.
    *("--submodule=short", "--ignore-submodules=dirty"),
)
_SETTINGS: Final = "core.fsmonitor=false", f"core.hooksPath={os.devnull}"
_FILTER_OFF: Final = "clean=", "smudge=", "process=", "required=false"
# A partial clone fetches what it lacks, with a program that its settings choose.
_NO_FETCHING: Final = {"GIT_ALLOW_PROTOCOL": ""}


@attrs.frozen
class Git:
    _environment: ToolEnvironment
    _program: str
    _settings: tuple[str, ...]

    @classmethod
    async def without_programs(cls, environment: ToolEnvironment) -> Self:
        """Turns off each filter by its name, since git has no switch for them all."""
        if not (program := await in_thread(system.find_helper, "git", environment.env)):
            raise ToolError("git is not on the PATH. Install it, or add its folder.")
        keys = await cls(environment, program, _SETTINGS).names(
            "config", "--list", "--name-only", "-z"
        )
        filters = {key.rpartition(".")[0] for key in keys if key.startswith("filter.")}
        if any("=" in each for each in filters):  # `-c` would end the key there.
            raise ToolError("git has a filter with `=` in its name, which cannot be turned off.")
        off = (f"{each}.{setting}" for each in filters for setting in _FILTER_OFF)
        return cls(environment, program, (*_SETTINGS, *off))

    async def run(self, *words: str) -> bytes:
        options = (word for setting in self._settings for word in ("-c", setting))
        argv = [self._program, *options, "--no-optional-locks", *words]
        done = await self._environment.capture(argv, self._environment.root, _NO_FETCHING)
        if done.code != 0:
            raise ToolError(f"git failed: {done.err.strip() or 'the change is too big'}")
        return bytes(done.out)

    async def names(self, *words: str) -> list[str]:
        """Runs a command whose output is names that each end in a NUL."""
        return list(map(os.fsdecode, (await self.run(*words)).split(b"\0")[:-1]))
