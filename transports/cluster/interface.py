"""The errors of the shared store, which code may catch whether or not there is a cluster."""


class StoreUnavailable(Exception):
    """The text is the cause. A client may see it, so it holds no address and no secret.

    A command that fails in this way may have run.
    """


class Undecryptable(StoreUnavailable):
    def __init__(self) -> None:
        super().__init__(
            "a stored value was changed, or was encrypted with a secret that is not in "
            "cluster.secret"
        )
