"""The error for a path that no rule can allow."""


class RefusedPath(ValueError):
    """Its text follows "the path", and says what to do instead. It never quotes the path."""
