"""The rule by which a quota is shared out, and a reader's wait for room."""

import trio
import trio.testing
from hypothesis import given
from hypothesis import strategies as st

from transports import partial_message
from transports.partial_message import PartialMessage
from transports.quota import Quota

MIB = 1 << 20


def fill(share, amount=1):
    while share.take(amount):
        pass
    return share.held


async def test_one_holder_gets_nearly_all_and_each_next_one_finds_room():
    quota = Quota(10_000)
    shares = [quota.share_of(name) for name in "abcdef"]
    assert [fill(share) for share in shares] == [9500, 475, 24, 1, 1, 1]


async def test_big_amounts_stop_in_time_to_leave_room_for_small_ones():
    share = Quota(1000, floor=10).share_of("a")
    assert fill(share, 20) == 900 and fill(share, 10) == 950


@given(st.integers(1, 300), st.lists(st.tuples(st.integers(0, 4), st.integers(-40, 40))))
def test_the_total_is_passed_only_by_floors(total, steps):
    async def main():
        quota = Quota(total, floor=3)
        shares = [quota.share_of(number) for number in range(5)]
        for number, amount in steps:
            if amount > 0:
                shares[number].take(amount)
            else:
                shares[number].give_back(min(-amount, shares[number].held))
            assert quota.used == sum(share.held for share in shares) <= total + 3 * len(shares)

    trio.run(main)


async def test_what_is_idle_gives_way_oldest_first_but_never_to_a_bigger_holder(autojump_clock):
    def keep_idle(share, name, after=0):
        assert share.take(10)
        share.mark_idle(name, lambda: (lost.append(name), share.give_back(10)), after)

    quota, lost = Quota(100), []
    big, small = quota.share_of("big"), quota.share_of("small")
    keep_idle(small, "small's")
    for name in "first", "second":
        keep_idle(big, name)
    keep_idle(big, "recent", after=5)
    big.add(50)
    assert small.take(10) and lost == ["first"]
    assert not big.take(30) and lost == ["first", "second"]
    await trio.sleep(5)
    assert big.take(20) and lost == ["first", "second", "recent"]


async def test_nothing_gives_way_to_what_could_never_fit():
    share = Quota(100).share_of("a")
    share.mark_idle("kept", lambda: 1 / 0)
    assert not share.take(91)


async def test_past_its_share_a_peer_finishes_one_message_at_a_time(autojump_clock, nursery):
    async def read(name, message):
        await message.resize(5 * MIB)
        going.append(name)

    share, going = Quota(10 * MIB).share_of("server"), []
    messages = {name: PartialMessage(share) for name in ("fits", "overdrawn", "waits")}
    for name, message in messages.items():
        nursery.start_soon(read, name, message)
        await trio.sleep(10)
    await PartialMessage(share).resize(100)  # A small one never waits.
    assert going == ["fits", "overdrawn"]
    messages["overdrawn"].release()
    await trio.testing.wait_all_tasks_blocked()
    assert going[-1] == "waits"


async def test_one_peer_cannot_fill_the_budget_with_unfinished_messages(autojump_clock):
    share = Quota(10_000 * MIB).share_of("server")
    with trio.move_on_after(10):
        for _ in range(100):
            await PartialMessage(share).resize(10 * MIB)
    assert share.held <= partial_message.MAX_PER_PEER + 22 * MIB
    with trio.fail_after(1):  # A message of a usual size still gets through.
        await PartialMessage(share).resize(MIB // 2)
