"""Path patterns, in the syntax of gitignore."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Self

import attrs

from . import system
from .system.refusal import RefusedPath

_ANCHOR = re.compile(rf"//|~(?:/|$)|/|{system.DRIVE_ANCHOR}|")
_MAGIC = re.compile(r"[*?\[\\]")


@attrs.frozen
class PathPattern:
    anchor: str  # "//", "~/", "/", "", or a drive such as "C:/".
    folder: str  # The part before any wildcard.
    matches_below: Callable[[str], bool] = attrs.field(eq=False)
    restricts: bool  # Whether it belongs to an ask or deny rule.

    @classmethod
    def parse(cls, pattern: str, *, restricts: bool) -> Self:
        """Parses the pattern of a rule such as `Read(src/**)`. Raises ValueError."""
        from pathspec import GitIgnoreSpec

        if pattern.startswith("!"):
            raise ValueError("a pattern cannot be negated; use a rule in another list")
        pattern = system.rule_pattern(pattern)
        rest = _ANCHOR.sub("", pattern, count=1)
        anchor = pattern[: len(pattern) - len(rest)]
        parts = rest.rstrip("/").split("/")
        if not anchor and len(parts) == 1 and parts[0] not in (".", ".."):
            parts.insert(0, "**")  # A bare name is found at any depth.
        fixed = next((n for n, part in enumerate(parts) if _MAGIC.search(part)), len(parts))
        below = system.fold_case("/".join(parts[fixed:])) or "**"
        try:
            spec = GitIgnoreSpec.from_lines([f"/{below.lower() if restricts else below}"])
        except re.error as error:
            raise ValueError(error.msg) from None

        def matches_below(path: str) -> bool:
            return below == "**" or (path != "." and spec.match_file(path))

        return cls(anchor.replace("~/", "~"), "/".join(parts[:fixed]), matches_below, restricts)

    def locate(self, anchors: Mapping[str, Path]) -> Callable[[str], bool]:
        """Returns a test for comparable paths, with symlinks resolved as they are now. Blocks."""
        bases = set(map(system.comparable, self._folders(anchors)))
        if self.restricts:
            bases = {base.lower() for base in bases}

        def contains(path: str) -> bool:
            pure = PurePosixPath(path.lower() if self.restricts else path)
            return any(
                pure.is_relative_to(base) and self.matches_below(str(pure.relative_to(base)))
                for base in bases
            )

        return contains

    def _folders(self, anchors: Mapping[str, Path]) -> Iterator[str]:
        if self.anchor == "//" and not self.folder:  # Above every drive, where there are drives.
            yield "/"
            return
        anchor = anchors.get(self.anchor) or Path(self.anchor)
        for each in {system.long_path(anchor), system.real_path(anchor)}:
            folder = os.path.normpath(os.path.join(each, self.folder))
            yield folder
            if self.restricts:  # Not for allow rules, which a planted symlink would widen.
                with suppress(RefusedPath):
                    yield from system.resolve(anchors[""], folder)
