import pytest

from actors.connection import lifecycle


@pytest.fixture
def full_pauses(monkeypatch):
    """Take the jitter out of the pauses between attempts."""
    pause = lifecycle.pause
    monkeypatch.setattr(
        lifecycle, "pause", lambda state, chance, tried_for: pause(state, 1, tried_for)
    )
