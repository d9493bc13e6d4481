"""The connection actor."""

import itertools
from collections.abc import Callable
from typing import TypeAlias, assert_never

from actors import errors
from actors.kernel import Actor
from transports.link import LinkClosed

from .attempt import Ended, Greeted, Received
from .lifecycle import Connected, Event, State, Trigger
from .line import Due, Line, Overdue
from .messages import Call, Cancel, Disable, Enable, ListChanged, Report, StateChanged, Wake
from .spec import ServerSpec, Windows

Message: TypeAlias = (
    Call | Cancel | Wake | Disable | Enable | Greeted | Received | Ended | Due | Overdue
)


class Connection(Actor[Message]):
    vital = False

    def __init__(
        self, spec: ServerSpec, windows: Windows, report: Callable[[Report], None]
    ) -> None:
        super().__init__(f"connection to {spec.name}")
        self.spec = spec
        self.window = windows.of(spec)
        self.generations = itertools.count(1)
        self._report = report
        self._line = Line(self)

    @property
    def state(self) -> State:
        return self._line.state

    def started(self) -> None:
        self._report(StateChanged(self.spec.name, self.state))
        self._line.apply(Event(Trigger.DUE))

    def stopped(self) -> None:
        self._line.stop()

    def handle(self, message: Message) -> None:
        match message:
            case Received() | Greeted() | Ended():
                self._hear_attempt(message)
            case Call():
                self._call(message)
            case Cancel():
                self._line.cancel(message.call)
            case Wake():
                self._line.submit(message)
            case Due():
                message.line.due()
            case Overdue():
                message.session.check_deadline(message.id)
            case Disable():
                self._line.apply(Event(Trigger.DISABLE))
            case Enable():
                self._line.apply(Event(Trigger.ENABLE))
            case _:
                assert_never(message)

    def state_changed(self, line: Line) -> None:
        self._report(StateChanged(self.spec.name, line.state))

    def list_changed(self, capability: str) -> None:
        self._report(ListChanged(self.spec.name, capability))

    def _hear_attempt(self, report: Received | Greeted | Ended) -> None:
        line = self._line
        if report.attempt is not line.attempt:
            return
        if isinstance(report, Received):
            assert line.session
            line.session.receive(report.message)
        elif isinstance(report, Greeted):
            line.greeted(report)
        else:
            line.ended(report)

    def _call(self, call: Call) -> None:
        if call.generation is not None:
            self._call_that_link(call)
        elif self._line.load >= self.spec.max_calls:
            call.reply.fail(errors.busy(f"Server {self.spec.name}"))
        else:
            self._line.submit(call)

    def _call_that_link(self, call: Call) -> None:
        state, session = self._line.state, self._line.session
        try:
            if not (
                session and isinstance(state, Connected) and state.generation == call.generation
            ):
                raise LinkClosed("its link has closed")
            session.send(call)
        except LinkClosed as closed:
            call.reply.fail(errors.unavailable(self.spec.name, str(closed)))
