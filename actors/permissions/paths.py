"""Path patterns, in the syntax of gitignore."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import Self

import attrs

_ANCHOR = re.compile(r"//|~(?:/|$)|/|")
_MAGIC = re.compile(r"[*?\[\\]")


@attrs.frozen
class PathPattern:
    anchor: str  # "//", "~/", "/" or "".
    folder: str  # The part before any wildcard.
    matches_below: Callable[[str], bool] = attrs.field(eq=False)
    restricts: bool  # Whether it belongs to an ask or deny rule.

    @classmethod
    def parse(cls, pattern: str, *, restricts: bool) -> Self:
        """Parses the pattern of a rule such as `Read(src/**)`. Raises ValueError."""
        from pathspec import GitIgnoreSpec

        if pattern.startswith("!"):
            raise ValueError("a pattern cannot be negated; use a rule in another list")
        rest = _ANCHOR.sub("", pattern, count=1)
        anchor = pattern[: len(pattern) - len(rest)]
        parts = rest.rstrip("/").split("/")
        if not anchor and len(parts) == 1 and parts[0] not in (".", ".."):
            parts.insert(0, "**")  # A bare name is found at any depth.
        fixed = next((n for n, part in enumerate(parts) if _MAGIC.search(part)), len(parts))
        below = "/".join(parts[fixed:]) or "**"
        try:
            spec = GitIgnoreSpec.from_lines([f"/{below.lower() if restricts else below}"])
        except re.error as error:
            raise ValueError(error.msg) from None

        def matches_below(path: str) -> bool:
            return below == "**" or (path != "." and spec.match_file(path))

        return cls(anchor.replace("~/", "~"), "/".join(parts[:fixed]), matches_below, restricts)

    def locate(self, anchors: Mapping[str, Path]) -> Callable[[str], bool]:
        """Returns a test for absolute paths, with symlinks resolved as they are now. Blocks."""
        anchor = anchors[self.anchor]
        bases = {os.path.normpath(each / self.folder) for each in (anchor, anchor.resolve())}
        if self.restricts:  # Not for allow rules, which a planted symlink would widen.
            bases |= set(map(os.path.realpath, bases))
            bases = {base.lower() for base in bases}

        def contains(path: str) -> bool:
            pure = PurePosixPath(path.lower() if self.restricts else path)
            return any(
                pure.is_relative_to(base) and self.matches_below(str(pure.relative_to(base)))
                for base in bases
            )

        return contains
