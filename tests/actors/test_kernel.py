"""Mailboxes, replies, timers and the supervisor."""

from functools import partial

import attrs
import pytest
import trio

from actors.kernel import (
    Actor,
    GaveUp,
    Handle,
    Mailbox,
    Published,
    Reply,
    RestartPolicy,
    Stopped,
    supervise,
)

from .rig import settle


@attrs.frozen
class Ask:
    what: str
    reply: Reply


class ToyActor(Actor):
    def __init__(self, mailbox):
        super().__init__(mailbox)
        self.scheduler = self._scheduler
        self.handled = []
        self.crashed = None

    def handle(self, message):
        self.handled.append((trio.current_time(), message))
        match message:
            case "crash" | Ask("crash"):
                raise ValueError("crashed")
            case Ask(what, reply):
                reply.succeed(what)

    def stopped(self, *, crashed):
        self.crashed = crashed


class Toy(Handle):
    def __init__(self, name="toy", *, vital=True):
        super().__init__(name)
        self.vital = vital
        self.actors = []

    def create_actor(self):
        self.actors.append(ToyActor(self.mailbox))
        return self.actors[-1]

    async def ask(self, what):
        return await self.mailbox.ask(lambda reply: Ask(what, reply))


@attrs.define
class SlowToStop:
    name: str
    stopped_at: dict
    vital: bool = True

    async def run(self):
        try:
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(1)

    def close(self):
        self.stopped_at[self.name] = trio.current_time()


async def test_a_closed_mailbox_refuses_new_work_and_drops_reports(autojump_clock):
    mailbox = Mailbox()
    mailbox.offer(1)
    mailbox.post(2)
    assert [await mailbox.receive(), *mailbox.drain()] == [1, 2]
    mailbox.offer(5)
    assert mailbox.close() == [5]
    with pytest.raises(Stopped):
        mailbox.offer(6)
    mailbox.post(7)
    assert mailbox.depth == 0


async def test_what_is_posted_while_draining_waits_for_the_next_turn(autojump_clock):
    mailbox = Mailbox()
    mailbox.post(1)
    for message in mailbox.drain():
        mailbox.post(message + 1)
    assert list(mailbox.drain()) == [2]


async def test_a_cancelled_ask_is_withdrawn_and_may_still_be_answered(autojump_clock):
    mailbox = Mailbox()
    with trio.move_on_after(1):
        await mailbox.ask(lambda reply: Ask("x", reply), withdraw=lambda ask: ("withdraw", ask))
    ask, withdrawal = mailbox.drain()
    assert withdrawal == ("withdraw", ask)
    ask.reply.succeed("late")
    assert ask.reply.settled


async def test_a_reply_is_given_once_and_carries_only_exceptions(autojump_clock):
    delivered = []
    reply = Reply(delivered.append)
    with pytest.raises(TypeError):
        reply.fail(KeyboardInterrupt())
    reply.succeed(1)
    with pytest.raises(RuntimeError, match="already settled"):
        reply.fail(ValueError())
    assert [each.unwrap() for each in delivered] == [1]


async def test_a_timer_can_be_brought_forward_or_cancelled_but_not_put_off(autojump_clock):
    toy = Toy()
    async with supervise([toy]):
        await settle()
        (actor,) = toy.actors

        def after(delay, message):
            return actor.scheduler.call_later(delay, lambda: actor.handle(message))

        after(5, "sooner").advance_to(2)
        after(3, "on time").advance_to(9)
        after(4, "never").cancel()
        await trio.sleep(10)
    assert actor.handled == [(2, "sooner"), (3, "on time")]


async def test_a_crash_fails_its_own_request_and_keeps_the_rest_of_the_mailbox(autojump_clock):
    toy, answers = Toy(), []
    toy.mailbox.offer(Ask("crash", Reply(answers.append)))
    toy.mailbox.offer(Ask("queued", Reply(answers.append)))
    async with supervise([toy]):
        assert await toy.ask("later") == "later"
    assert isinstance(answers[0].error, Stopped)
    assert answers[1].value == "queued"
    assert [actor.crashed for actor in toy.actors] == [True, False]
    assert [time for time, _ in toy.actors[1].handled] == [RestartPolicy().pause] * 2


async def test_a_child_task_that_raises_counts_as_a_crash(autojump_clock):
    async def fail():
        raise ValueError

    async with supervise([toy := Toy()]):
        await settle()
        toy.actors[0].scheduler.spawn(fail)
        await trio.sleep(1)
    assert [actor.crashed for actor in toy.actors] == [True, False]


async def test_a_timer_that_is_cancelled_while_its_message_is_queued_does_not_fire(autojump_clock):
    async with supervise([toy := Toy()]):
        await settle()
        fired, scheduler = [], toy.actors[0].scheduler

        def fire():
            fired.append(trio.current_time())
            for timer in timers:
                timer.cancel()

        timers = [scheduler.call_later(1, fire) for _ in range(2)]
        await trio.sleep(2)
    assert fired == [1]


async def test_a_callback_of_an_earlier_run_is_dropped_and_its_reply_failed(autojump_clock):
    async with supervise([toy := Toy()]):
        await settle()
        called, answers = [], []
        callback = toy.actors[0].scheduler.via_mailbox(called.append)
        callback("in time")
        assert not called, "it ran on the caller's stack"
        toy.mailbox.post("crash")
        callback(Ask("too late", Reply(answers.append)))
        await toy.flush()
    assert called == ["in time"] and isinstance(answers[0].error, Stopped)


async def test_tell_passes_a_full_mailbox_and_reports_a_crash_or_a_stop(autojump_clock):
    async with supervise([toy := Toy()]):
        for _ in range(5000):
            toy.mailbox.post("filler")
        assert await toy.mailbox.tell(partial(Ask, "heard")).wait() == "heard"
        with pytest.raises(Stopped):
            await toy.mailbox.tell(partial(Ask, "crash")).wait()
    with pytest.raises(Stopped):
        await toy.mailbox.tell(partial(Ask, "late")).wait()


async def test_a_reader_waits_for_the_published_value_that_it_wants(autojump_clock, nursery):
    async def count():
        for number in range(1, 5):
            await trio.sleep(1)
            published.publish(number)

    published = Published(0)
    nursery.start_soon(count)
    assert (await published.wait_until(lambda n: n > 2), trio.current_time()) == (3, 3)


async def test_a_vital_child_over_its_budget_stops_everything(autojump_clock):
    toy = Toy()
    with pytest.raises(GaveUp) as raised:
        async with supervise([toy], policy=RestartPolicy(restarts=2, seconds=10)):
            while True:
                toy.mailbox.post("crash")
                await trio.sleep(4)
    assert (len(toy.actors), trio.current_time()) == (3, 8)
    assert isinstance(raised.value.__cause__, ValueError)


async def test_crashes_that_are_far_apart_never_use_up_the_budget(autojump_clock):
    toy = Toy()
    async with supervise([toy], policy=RestartPolicy(restarts=2, seconds=10)):
        for _ in range(10):
            toy.mailbox.post("crash")
            await trio.sleep(5)
        assert await toy.ask("alive") == "alive"


async def test_a_child_that_is_not_vital_is_given_up_alone(autojump_clock):
    weak, other = Toy(vital=False), Toy()
    async with supervise([weak, other], policy=RestartPolicy(restarts=0)):
        weak.mailbox.post("crash")
        for what in "queued behind the crash", "sent after it":
            with pytest.raises(Stopped):
                await weak.ask(what)
        assert await other.ask("alive") == "alive"


@pytest.mark.parametrize("cancelled", [False, True])
async def test_tiers_stop_last_to_first_and_each_all_at_once(cancelled, autojump_clock):
    stopped_at = {}
    a, b, c, d = (SlowToStop(name, stopped_at) for name in "abcd")
    with trio.CancelScope() as scope:
        async with supervise([a], [b, c], [d]):
            await settle()
            if cancelled:
                scope.cancel()
                await trio.sleep_forever()
    assert stopped_at == {"d": 1, "b": 2, "c": 2, "a": 3}


async def test_an_error_leaves_as_itself_and_any_others_are_logged(caplog, autojump_clock):
    first, second = KeyError(), OSError()
    with pytest.raises(KeyError):
        async with supervise([Toy()]):
            raise ExceptionGroup("outer", [ExceptionGroup("inner", [first]), second])
    assert [record.exc_info[1] for record in caplog.records] == [second]


async def test_a_stop_is_no_crash_whichever_task_is_cancelled_first(autojump_clock):
    toys = [Toy() for _ in range(20)]  # trio wakes tasks in a random order.
    for toy in toys:
        async with supervise([toy]):
            await settle()
            toy.actors[0].scheduler.call_later(10, print)
            await settle()
    assert [toy.actors[0].crashed for toy in toys] == [False] * 20
