"""The lifecycle table, without actors."""

from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actors.connection import Cause, Connected, Disabled, Failed, NeedsAuth, Pending, ServerInfo
from actors.connection.lifecycle import (
    TABLE,
    Closed,
    Effect,
    Idle,
    LinkEvent,
    LinkState,
    Trigger,
    ending,
    pause,
    step,
)
from transports.protocol import MODERN_VERSION, Era

CAUSE = Cause("it went away")
GREETING = ServerInfo(Era.MODERN, MODERN_VERSION)


def connected(reached_on):
    return Connected(GREETING, 1, reached_on)


LIVING = [Pending(), connected(Pending()), Failed(CAUSE), NeedsAuth(CAUSE), Disabled(), Idle()]
STATES = [*LIVING, Closed()]


def test_these_are_all_the_states():
    assert set(map(type, STATES)) == set(get_args(LinkState))


@pytest.mark.parametrize("state", STATES, ids=lambda state: state.label)
def test_a_step_follows_the_table_and_a_missing_pair_changes_nothing(state):
    for trigger in Trigger:
        after, effects = step(state, LinkEvent(trigger, CAUSE, GREETING))
        if (type(state), trigger) in TABLE:
            assert (type(after), effects) == TABLE[type(state), trigger]
        else:
            assert after is state and not effects


def test_no_row_strands_a_link_or_a_call():
    for (source, trigger), (target, effects) in TABLE.items():
        if source is Connected and target is not Connected:
            assert effects[0] is Effect.HANG_UP
        if target in (Disabled, NeedsAuth, Closed) or trigger is Trigger.CRASHED:
            assert Effect.FAIL_WAITING in effects
        if target in (Pending, Failed) and trigger not in (Trigger.WANTED, Trigger.CRASHED):
            assert (Effect.DIAL in effects) != (Effect.PAUSE in effects)
    for trigger in Trigger.WANTED, Trigger.STOP:
        assert all((type(state), trigger) in TABLE for state in LIVING)


@pytest.mark.parametrize(
    ("state", "proven", "after"),
    [
        (Pending(), False, Failed(CAUSE)),
        (Pending(4, 5, CAUSE), False, Pending(5, 5, CAUSE)),
        (Pending(5, 5, CAUSE), False, Failed(CAUSE)),
        (connected(Pending()), False, Pending(1, 5, CAUSE)),
        (connected(Pending(3, 5, CAUSE)), True, Pending(1, 5, CAUSE)),
        (connected(Pending(3, 5, CAUSE)), False, Pending(4, 5, CAUSE)),
        (connected(Pending(5, 5, CAUSE)), False, Failed(CAUSE)),
    ],
)
def test_only_a_first_or_proven_link_earns_fresh_attempts(state, proven, after):
    assert step(state, LinkEvent(ending(state, proven=proven), CAUSE))[0] == after


@given(st.floats(0, 1))
def test_jitter_takes_off_at_most_half_of_a_pause(chance):
    states = [*(Pending(attempt, 5) for attempt in range(1, 6)), Failed(CAUSE)]
    for state, full in zip(states, [1, 2, 4, 8, 16, 60], strict=True):
        assert full / 2 == pause(state, 0) <= pause(state, chance) <= pause(state, 1) == full
