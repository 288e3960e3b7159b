"""The pipeline's thread: blocks, measurements and commands go in one at a time."""

import math
import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import structlog

from edge_agent import __version__
from edge_agent.clock import Clock
from edge_agent.errors import ComponentError, UserError
from edge_agent.messages import Alarm
from edge_agent.pipeline.core import Job, Output
from edge_agent.service.acquisition import Reader, next_live, next_replayed
from edge_agent.service.analysis import Analyser, analysed
from edge_agent.service.archive import Archive
from edge_agent.service.configuration import Configuration
from edge_agent.service.events import (
    Analysed,
    Arrived,
    AskDetector,
    EngineEvent,
    Operate,
    Request,
    Swap,
    Unanalysed,
)
from edge_agent.service.hangs import HangBreaker
from edge_agent.service.operations import Operations
from edge_agent.service.publisher import Publisher
from edge_agent.service.supervision import Supervisor
from edge_agent.sources.contract import StoredSource
from edge_agent.store.incidents import Incident
from edge_agent.store.outbox import Outbox
from edge_agent.uplink.connection import Connection, Received
from edge_agent.uplink.delivery import FAREWELL_S, Delivery
from edge_agent.uplink.readback import Heed
from edge_agent.uplink.status import Vitals
from edge_agent.workers import Inbox, Worker

log = structlog.get_logger()

SAVE_EVERY_S = 600.0
_TICK_S, _POLL_S = 0.5, 0.02
_FIRST_BLOCK_S = 5.0
_MOST_COMMITS_BEHIND = 100
_FAILURES_COUNT_FOR_S = 86400.0
_LEARN_NOTHING = ("clock", "timeline", "alarms", "state", "aftermath")
"""The components that go when a failure cannot be laid to one. Open alarms are taken up again."""


class Engine(Worker[EngineEvent]):
    """Runs until its inbox is closed, or the sources have ended and the outbox is sent."""

    wait_s = _TICK_S

    def __init__(
        self,
        folder: Path,
        configuration: Configuration,
        inbox: Inbox[EngineEvent],
        *,
        fresh: bool,
        clock: Clock,
        connect: Callable[..., Connection],
        start: Callable[[Worker[Any]], None],
    ) -> None:
        super().__init__("pipeline", clock, inbox)
        settings, live = configuration.settings, configuration.live
        limit_bytes = round(settings.storage.database_mb * 1e6)
        outbox = Outbox(folder, limit_bytes, settings.site, settings.gateway)
        vitals = Vitals(not live, clock.time(), clock.monotonic())
        heed = _heed(configuration, outbox, fresh=fresh)
        self.delivery = Delivery(settings, outbox, vitals, self._told, heed, clock, connect)
        self.archive = Archive(folder, configuration, self.delivery)
        self.publisher = Publisher(configuration, self.delivery, self.archive)
        self.supervisor, self._operations = Supervisor(self.publisher), Operations(self.publisher)
        self.readers: list[Reader] = []
        self.ended = False
        """The sources have no more data."""
        self._analysers: dict[int, Analyser] = {}
        self._live, self._fresh, self._start, self._losses = live, fresh, start, outbox.losses
        self._failures, self._failed_s = Counter[str](), -math.inf
        self._begun, self._ticked_s = False, -math.inf
        self.publisher.note(outbox.incidents.take())
        self._hangs = HangBreaker(clock)
        if live:
            start(self._hangs)
        if not fresh:
            with self._hangs:
                self.publisher.restore({})
        self._read_sources()
        start(self.delivery)
        start(self.archive)

    def _told(self, event: Received | Incident) -> None:
        """Called on the uplink's threads."""
        if not self.inbox.put(event, weight=isinstance(event, Received)):
            self._operations.ignore("too many are waiting")

    def handle(self, event: EngineEvent) -> None:
        if isinstance(event, Request) and not event.client.set_running_or_notify_cancel():
            return
        try:
            with self._hangs:
                self._handle(event)
        except Exception as error:  # noqa: BLE001 - raised again unless it can be mended
            self._recover(error)

    def _handle(self, event: EngineEvent) -> None:
        publisher = self.publisher
        if not isinstance(event, Arrived):
            self._begin()
        match event:
            case Unanalysed():
                self.supervisor.failed(event.detector, event.error)
            case Analysed() if event.pipeline is publisher.pipeline:
                publisher.emit(event.pipeline.apply(event.step))
            case Incident():
                publisher.note([event])
                publisher.emit(publisher.catch_up(), save=True)
            case Received():
                self._operations.receive(event)
            case Operate():
                self._operations.carry_out(event.command, event.client)
            case AskDetector():
                self._operations.ask_detector(event)
            case Swap():
                self._swap(event)

    def end_turn(self) -> None:
        if self.done:
            return
        workers: list[Worker[Any]] = [self.delivery, self.archive, *self._analysers.values()]
        for worker in workers:
            if worker.failure:
                raise worker.failure
        try:
            with self._hangs:
                self._take_next()
                if (now_s := self.clock.monotonic()) - self._ticked_s >= _TICK_S and not self.done:
                    self._ticked_s = now_s
                    self._tick(now_s)
        except Exception as error:  # noqa: BLE001 - raised again unless it can be mended
            self._recover(error)

    def leave(self) -> None:
        self.done = True
        if not self.ended:
            self._conclude("stopped on request")

    def release(self) -> None:
        """End the other threads, after what they still have to write and send."""
        feeding: list[Worker[Any]] = [*self.readers, *self._analysers.values(), self._hangs]
        for worker in feeding:
            worker.close(0)
        self.archive.close(15)
        self.delivery.close(4 * FAREWELL_S)
        if self.delivery.failure or self.delivery.inbox.load:
            self.delivery.outbox.incidents.mark(disk_hangs=not self.delivery.failure)
        for worker in feeding:
            worker.close(5)
        self.publisher.configuration.assembly.table.close()

    def _begin(self) -> None:
        """Announce the start, once. A replay does so at its first block, in its own time."""
        if self._begun:
            return
        self._begun, publisher = True, self.publisher
        started = publisher.change("started", f"edge-agent {__version__} started")
        forgotten = publisher.forget() if self._fresh else []
        publisher.emit([started, *forgotten, *publisher.catch_up()])

    def _conclude(self, why: str) -> None:
        self._begin()
        self.publisher.conclude(why, lapsed=self.ended and not self._live)
        self._beat()

    def _read_sources(self, again: Collection[Reader] = ()) -> None:
        """Give each source a reader. One that has its source still goes on, unless in ``again``."""
        sources = self.publisher.configuration.assembly.sources
        kept = {
            reader.index: reader
            for reader, source in zip(self.readers, sources, strict=False)
            if reader.source is source and reader not in again
        }
        for timeout_s in (0, 10):
            for reader in self.readers:
                if reader.index not in kept:
                    reader.close(timeout_s)
        self.readers = [kept.get(index) or self._read(index) for index in range(len(sources))]

    def _read(self, index: int) -> Reader:
        source = self.publisher.configuration.assembly.sources[index]
        if isinstance(source, StoredSource):
            source.resume(self.publisher.pipeline.progress[index].save())
        reader = Reader(index, source, self._losses, self.inbox, self.clock)
        self._start(reader)
        return reader

    def _take_next(self) -> None:
        """One block at each turn, so that no command waits long."""
        if reader := self._next_reader():
            self._take_block(reader)
        waiting = self.ended or any(each.blocks for each in self.readers)
        self.wait_s = (0 if reader else _POLL_S) if waiting else _TICK_S
        if self.ended:
            self.done = not (self.delivery.inbox.load or self.delivery.outbox.backlog)
        elif ended := [each for each in self.readers if each.ended]:
            self._on_end(ended)

    def _on_end(self, ended: list[Reader]) -> None:
        if failure := next(filter(None, (each.failure for each in ended)), None):
            self.done, self.failure = True, failure
            if self._begun:
                self._conclude("the source failed")
        elif outgrown := [each for each in ended if each.outgrown]:
            if not self.supervisor.misfit:
                self._follow_layouts(outgrown)
        elif ended == self.readers:
            self.ended = True
            self._conclude("the data has ended")
            if self.delivery.offline:
                log.info("the data has ended; waiting for the broker to take the outbox")

    def _follow_layouts(self, outgrown: list[Reader]) -> None:
        now = self.publisher.configuration
        try:
            new = replace(now, assembly=now.assembly.afresh())
        except UserError as error:
            self.supervisor.misfit = f"The settings do not fit the source's channels: {error}"
            return
        self._begin()
        self._go_on_with(new)
        self.publisher.emit(self.publisher.catch_up() + self._idle())
        self._read_sources(again=outgrown)

    def _next_reader(self) -> Reader | None:
        if self._live:
            busy = self.delivery.inbox.load > _MOST_COMMITS_BEHIND or self.archive.inbox.full
            return next_live(self.readers, files_wait=busy or self.inbox.closed)
        if self.inbox.closed:
            return None
        return next_replayed(
            self.readers, self.publisher.configuration.settings.alarms.stale_after_s
        )

    def _take_block(self, reader: Reader) -> None:
        publisher, pipeline, block = self.publisher, self.publisher.pipeline, reader.take()
        self.supervisor.block_s = self.clock.monotonic()
        if publisher.data_time_s is None:
            publisher.data_time_s = block.time_s
            self._beat()
        self._begin()
        for step in pipeline.cut(block, reader.index):
            if reader.stored and isinstance(step, Job):
                self._handle(analysed(pipeline, step))
                self._keep_pace()
            elif self._live and isinstance(step, Job):
                self._analyser(step).submit(pipeline, step)
            elif not (self.inbox.closed and isinstance(step, Job)):
                publisher.data_time_s = step.at.time_s
                publisher.emit(pipeline.apply(step))
                self._keep_pace()
        if reader.index == publisher.configuration.recorded_source:
            self.archive.keep(block)
            self._keep_pace()
        publisher.data_time_s = block.time_s + block.duration_s
        reader.heard_s = self.clock.monotonic()

    def _analyser(self, job: Job) -> Analyser:
        if (key := id(job.detector)) not in self._analysers:
            self._analysers[key] = Analyser(job.detector.name, self._losses, self.inbox, self.clock)
            self._start(self._analysers[key])
        return self._analysers[key]

    def _keep_pace(self) -> None:
        """A replay waits where a live source would shed, so that its speed changes no message."""
        while True:
            if self.clock.monotonic() - self.delivery.report.vitals.beat_s >= 0.01:
                self._beat()
            failed = self.inbox.closed or self.delivery.failure or self.archive.failure
            if self._live or failed or not (self.delivery.busy or self.archive.inbox.full):
                return
            time.sleep(0.002)

    def _tick(self, now_s: float) -> None:
        waited = any(each.silent_s > _FIRST_BLOCK_S for each in self.readers)
        if not self.ended and (self._live or self._begun or waited):
            self._begin()
            outputs = self._idle() + self.supervisor.faults(self.readers, self._analysers.values())
            self.publisher.emit(outputs, save=now_s - self.publisher.saved_s >= SAVE_EVERY_S)
        self._beat()

    def _idle(self) -> list[Output]:
        pipeline, time_s = self.publisher.pipeline, self.publisher.time_s
        return [
            output
            for each in self.readers
            if each.live or not each.ended
            for output in pipeline.idle(each.silent_s, time_s, each.trouble, each.index)
        ]

    def _beat(self) -> None:
        self.supervisor.beat(self.readers, self._analysers.values())

    def _swap(self, swap: Swap) -> None:
        """Go on with another configuration, between two blocks. Alarms and the outbox stay."""
        publisher, old, new = self.publisher, self.publisher.configuration, swap.configuration
        if new.assembly.table is old.assembly.table:
            publisher.configuration = replace(new, assembly=old.assembly)
            self.archive.inbox.put(publisher.configuration)
        else:
            self._go_on_with(new)
        self.supervisor.misfit = None
        self._read_sources()
        self.delivery.inbox.put(new.settings)
        outputs = [publisher.change(swap.what, swap.detail, swap.by), *publisher.catch_up()]
        self._beat()
        publisher.emit(outputs + self._idle(), answer=self._operations.answer(client=swap.client))

    def _go_on_with(self, configuration: Configuration) -> None:
        self.publisher.emit(self.publisher.pipeline.finish(), save=True)
        self._replace_pipeline(configuration, {})
        self.supervisor.given_up = None

    def _replace_pipeline(self, configuration: Configuration, without: dict[str, str]) -> None:
        analysers, self._analysers = self._analysers, {}
        for analyser in analysers.values():
            analyser.close(0)
        self.publisher.configuration = configuration
        self.archive.inbox.put(configuration)
        self.publisher.restore(without)

    def _recover(self, error: Exception) -> None:
        """Go back to the last checkpoints, and if it fails again, without those that may be why.

        After that the fault is in the code. A live gateway goes on with its other components.
        """
        publisher, now_s = self.publisher, self.clock.monotonic()
        blamed = error.component if isinstance(error, ComponentError) else ""
        cause = (blamed and error.__cause__) or error
        if now_s - self._failed_s > _FAILURES_COUNT_FOR_S:
            self._failures.clear()
        count, self._failed_s = self._failures[blamed], now_s
        self._failures[blamed] += 1
        stages = [(), [blamed]] if blamed else [(), _LEARN_NOTHING, list(publisher.checkpoints)]
        mendable = count < len(stages) and (self._live or not isinstance(error, UserError))
        if not (mendable or (blamed and self._live)):
            raise error
        self.supervisor.failed(blamed or "pipeline", cause)
        if not mendable:
            self.supervisor.given_up = f"the {blamed} keeps failing ({cause!r}); see the log"
        else:
            now, raised = publisher.configuration, publisher.pipeline.current()
            blank = replace(now, assembly=now.assembly.afresh())
            self._replace_pipeline(blank, dict.fromkeys(stages[count], repr(cause)))
            publisher.pipeline.adopt([each for each in raised if isinstance(each, Alarm)])
            # Files are read again from the last summary. If it is their data that fails, that
            # must not go on until every checkpoint has been given up.
            if blamed or not count:
                self._read_sources(again=[each for each in self.readers if each.stored])
        try:
            publisher.emit(publisher.catch_up() + self._idle())
        except Exception as again:  # noqa: BLE001 - as above
            if mendable:
                self._recover(again)


def _heed(configuration: Configuration, outbox: Outbox, *, fresh: bool) -> Heed:
    """A simulation in a new folder has lost nothing, and a replay's result is its files' alone."""
    if configuration.live or not (fresh or outbox.is_new):
        return "all"
    replay = any(each.type == "replay" for each in configuration.settings.sources)
    return "none" if fresh or replay else "latched"
