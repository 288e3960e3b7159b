"""Reads each source on a thread that does nothing else, and knows which of them deliver."""

import math
import threading
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace

import structlog

from edge_agent.clock import Clock
from edge_agent.errors import UserError, printable
from edge_agent.logs import Throttle
from edge_agent.service.events import Arrived, EngineEvent
from edge_agent.signals import Block
from edge_agent.sources.contract import Source, StoredSource
from edge_agent.workers import Inbox, Worker

log = structlog.get_logger()

RETRY_S = 2.0
_BUFFER_BYTES = 16_000_000
_BUFFER_S = 120.0
_LEAST_SHARE = 1e-4


class Reader(Worker[None]):
    """One source's blocks, buffered for the pipeline.

    A live source is never kept waiting: if the pipeline falls behind by more than the buffer,
    blocks are dropped, counted, and marked as a gap. If it raises, it is started again. A replay
    waits, and its error ends the service. A live source of stored files waits too.
    """

    def __init__(
        self,
        index: int,
        source: Source,
        losses: Counter[str],
        engine: Inbox[EngineEvent],
        clock: Clock,
    ) -> None:
        super().__init__(f"source-{index + 1}", clock, Inbox())
        self.index, self.source, self.layout = index, source, source.layout
        self.live = not source.layout.simulated
        self.stored = isinstance(source, StoredSource)
        """It reads a logger's files, from where the summaries have come to."""
        self.blocks = deque[Block]()
        self.crash: str | None = None
        """What a live source has raised, until it delivers again."""
        self.heard_s = clock.monotonic()
        """When the pipeline last took one of its blocks, or had one waiting."""
        self.taken_s = 0.0
        """How much of its time the pipeline has taken."""
        self._losses, self._engine = losses, engine
        self._stop, self._room = threading.Event(), threading.Condition()
        self._buffered = 0.0
        """As a share of the buffer."""
        self._started = False
        self._lost_s: float | None = None
        self._due_s = -math.inf
        """When the pipeline should take its next block, once one has brought values."""

    @property
    def trouble(self) -> str | None:
        # A path in it may hold bytes that are not text, which no message can carry.
        return (trouble := self.crash or self.source.trouble) and printable(trouble)

    def shortfall(self, stale_after_s: float) -> str | None:
        """Why it cannot be said to measure now, long before that is an alarm. For any thread."""
        # A logger's silence may be its rhythm, and its source says when it is not.
        silent = not self.stored and self.clock.monotonic() - self._due_s > stale_after_s
        words = (
            "the service is getting no data from it; wait if it has just started, or see its log"
        )
        return self.trouble or (words if silent else None)

    @property
    def silent_s(self) -> float:
        return 0.0 if self.blocks else self.clock.monotonic() - self.heard_s

    @property
    def ended(self) -> bool:
        return self.done and not self.blocks

    @property
    def outgrown(self) -> bool:
        """Whether it has ended because the source now has other channels."""
        return self.ended and self.source.layout != self.layout

    def run(self) -> None:
        throttle = Throttle()
        while not self.done and not self._stop.is_set():
            try:
                for block in self.source.blocks(self._stop):
                    if self._stop.is_set():
                        return
                    self.offer(block)
                self.done = True
            except Exception as error:
                if not self.live:
                    self.failure, self.done = error, True
                    break
                if throttle.passes():
                    log.exception("a source failed, and is started again", source=self.index + 1)
                cause = error if isinstance(error, UserError) else repr(error)
                self._losses["gaps"] += self._started and not self.crash
                self.crash, self._lost_s = f"the source failed: {cause}", self._lost_s or 0.0
                self._stop.wait(RETRY_S)
        self._engine.put(Arrived())

    def offer(self, block: Block) -> None:
        if self._started and block.gap_s is not None and not (self.crash or self.stored):
            self._losses["gaps"] += 1
        self._started, self.crash = True, None
        with self._room:
            if self.stored or not self.live:
                self._room.wait_for(lambda: self._buffered < 0.1 or self._stop.is_set())
            elif self._buffered >= 1:
                self._losses["dropped_blocks"] += 1
                self._lost_s = (self._lost_s or 0) + (block.gap_s or 0) + block.duration_s
                return
            self._buffered += _share(block)
        if self._lost_s is not None:
            block, self._lost_s = replace(block, gap_s=self._lost_s + (block.gap_s or 0)), None
        self.blocks.append(block)
        self._engine.put(Arrived())

    def take(self) -> Block:
        block = self.blocks.popleft()
        # A bus that has never answered still delivers blocks, which only carry the time.
        if block.samples.size or block.readings or self._due_s > -math.inf:
            self._due_s = self.clock.monotonic() + block.pause_s
        self.taken_s += (block.gap_s or 0) + block.duration_s
        with self._room:
            self._buffered -= _share(block)
            self._room.notify()
        return block

    def close(self, timeout_s: float) -> None:
        self._stop.set()
        with self._room:
            self._room.notify()
        super().close(timeout_s)


def next_live(readers: Sequence[Reader], *, files_wait: bool) -> Reader | None:
    """Whose block to take now. Sensors go first, as a logger's files can wait."""
    ready = (each for each in readers if each.blocks and not (each.stored and files_wait))
    return min(ready, key=lambda each: (each.stored, each.heard_s), default=None)


def next_replayed(readers: Sequence[Reader], patience_s: float) -> Reader | None:
    """Replays take turns by their own time, so that their speeds change no message."""
    awaited = (each for each in readers if not each.ended and each.silent_s < patience_s)
    reader = min(awaited, key=lambda each: each.taken_s, default=None)
    return reader if reader and reader.blocks else None


def _share(block: Block) -> float:
    return max(block.samples.nbytes / _BUFFER_BYTES, block.duration_s / _BUFFER_S, _LEAST_SHARE)
