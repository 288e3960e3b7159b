"""Calls people about alarms, through Apprise, step by step until someone answers."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple

import structlog

from edge_agent.control_room.fleet import Fleet
from edge_agent.control_room.outputs.notifications.calls import Batch, Calls
from edge_agent.control_room.outputs.notifications.routes import Route, load_steps
from edge_agent.control_room.outputs.notifications.store import Store
from edge_agent.control_room.outputs.notifications.text import Text, compose
from edge_agent.control_room.outputs.threaded import ThreadedOutput
from edge_agent.control_room.settings import NotifySettings
from edge_agent.control_room.view import Attempt, GatewayView
from edge_agent.logs import Throttle

log = structlog.get_logger()

_LAST_ANSWER_S = 3
"""How long a stop waits for calls under way. One that it leaves is made again after the start."""


class _Outcome(NamedTuple):
    batch: Batch
    failure: str | None


class Notifier(ThreadedOutput):
    """One thread decides and stores. Each route sends on its own, so none holds up another."""

    def __init__(self, fleet: Fleet, calls: Calls, store: Store, console_url: str) -> None:
        super().__init__(fleet, "notifications")
        self._calls, self._store, self._url = calls, store, console_url
        self._outcomes: SimpleQueue[_Outcome] = SimpleQueue()
        self._senders: dict[Route, threading.Thread] = {}
        self._failures, self._unheard_sites = Throttle(), set(calls.sites)

    def _run(self) -> None:
        fleet, subjects = self._fleet, {route.subject for route in self._calls.routes}
        with fleet.lock:
            self._calls.keep_only({fleet.console.key, *fleet.gateways})
            for subject in {alarm.channel or "" for alarm in fleet.console.open_alarms()}:
                if subject.startswith("route-") and subject not in subjects:
                    fleet.own.absent(fleet.console, subject)
        # No call goes out on the strength of a stored chain before the fleet view has had its say.
        self._woken.wait()
        while not self._stopping.is_set():
            views = self._take(self._calls.patience_s)
            for view in views:
                self._calls.follow(view)
            self._check_sites(views)
            attempts = self._settle()
            batches = self._calls.due()
            self._save(attempts)
            for batch in batches:
                sender = threading.Thread(target=self._send, args=(batch,), daemon=True)
                self._senders[batch.route] = sender
                sender.start()
        for sender in self._senders.values():
            sender.join(_LAST_ANSWER_S / len(self._senders))
        self._save(self._settle())

    def _check_sites(self, views: Sequence[GatewayView]) -> None:
        """A step whose site is misspelt would never be called, and nothing else would show it."""
        if self._unheard_sites:
            self._unheard_sites -= {view.site for view in views}
            names = ", ".join(f"'{site}'" for site in sorted(self._unheard_sites))
            trouble = (
                f"No gateway has the site {names} that notify.steps names. Check its spelling."
            )
            self._fleet.report("sites", names and trouble)

    def _send(self, batch: Batch) -> None:
        try:
            failure = batch.route.send(compose(batch.calls, self._url, batch.route.room))
        except Exception as error:  # noqa: BLE001 - the call must be tried again, whatever broke
            # Its text may quote the route's URL.
            failure = f"it could not be sent ({type(error).__name__})"
        self._outcomes.put(_Outcome(batch, failure))
        self.changed()

    def _settle(self) -> list[tuple[str, Attempt]]:
        """Take the outcomes so far. It gives an attempt for each alarm in them, by its chain."""
        attempts = []
        while not self._outcomes.empty():
            batch, failure = self._outcomes.get()
            self._calls.settle(batch, delivered=failure is None)
            self._report(batch.route, failure)
            digest = f"in a digest of {len(batch.calls)} alarms" if len(batch.calls) > 1 else ""
            now_s = self._fleet.clock.time()
            attempt = Attempt(now_s, batch.route.name, failure is None, failure or digest)
            attempts += [(call.chain, attempt) for call in batch.calls]
        return attempts

    def _report(self, route: Route, failure: str | None) -> None:
        fleet = self._fleet
        if failure is None:
            log.info("notification delivered", route=route.name)
            self._failures.mended(route.name)
            with fleet.lock:
                fleet.own.absent(fleet.console, route.subject)
            return
        if self._failures.passes(route.name):
            log.warning("notification not delivered", route=route.name, reason=failure)
        if self._calls.is_failing(route):
            with fleet.lock:
                fleet.own.present(
                    fleet.console,
                    route.subject,
                    f"Notifications through {route.name} have been failing: {failure}.",
                    "Check the route with --test-notify, and look for alarms that nobody has seen.",
                )

    def _save(self, attempts: list[tuple[str, Attempt]]) -> None:
        """A full disk must stop no call."""
        if not (attempts or self._calls.unsaved):
            return
        try:
            self._store.save(self._calls.unsaved, attempts)
        except sqlite3.Error as error:
            trouble = f"The console cannot save its notifications, so some may repeat: {error}"
            self._fleet.report("notifications", trouble)
        else:
            self._calls.unsaved.clear()
            self._fleet.report("notifications", None)


@contextmanager
def notifying(
    fleet: Fleet, settings: NotifySettings, folder: Path, console_url: str
) -> Iterator[Notifier]:
    steps = load_steps(settings.steps)
    with closing(Store(folder)) as store:
        calls = Calls(steps, store.chains, fleet.own.steady_s, simulated=settings.simulated)
        fleet.attempts = store.attempts
        with Notifier(fleet, calls, store, console_url) as notifier:
            yield notifier


def try_every_route(settings: NotifySettings) -> Iterator[tuple[str, str | None]]:
    """Send a test through each route. It gives the route's name, and why it failed or None."""
    steps = load_steps(settings.steps)
    for route in dict.fromkeys(route for step in steps for route in step.routes):
        body = f"This tests {route.name} of the bridge monitoring console. Nothing needs doing."
        yield route.name, route.send(Text("Test of the console's notifications", body, None))
