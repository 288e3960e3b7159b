"""The service's watch on itself: its system alarms, its vital signs and systemd's watchdog."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import structlog

from edge_agent.errors import printable
from edge_agent.logs import Throttle
from edge_agent.pipeline.core import Output
from edge_agent.service.acquisition import Reader
from edge_agent.service.analysis import Analyser
from edge_agent.service.clock import clock_quality
from edge_agent.service.notify import notify
from edge_agent.service.publisher import Publisher
from edge_agent.uplink.status import Vitals
from edge_agent.workers import Worker

log = structlog.get_logger()

TROUBLE_LASTS_S = 1800.0
SOURCE_PATIENCE_S = 300.0
"""Longer than a warm-up or a rebuild, after which a source's trouble is an alarm."""
STUCK_AFTER_S = 300.0
_SLOWEST_COMMIT_S = 5.0


class Supervisor:
    """Only the pipeline's thread uses it, and none but ``refused_settings`` is set by another."""

    def __init__(self, publisher: Publisher) -> None:
        self.refused_settings: str | None = None
        self.misfit: str | None = None
        """Why the settings do not fit the channels that a source has come to have."""
        self.given_up: str | None = None
        """Which component keeps failing. It stands until the pipeline is built anew."""
        self.block_s: float | None = None
        """When the last block came."""
        self._publisher, self._delivery = publisher, publisher.delivery
        self._clock = publisher.delivery.clock
        self._checked_s = self._clock.monotonic()
        self._troubled_s: dict[int, float] = {}
        self._failure, self._failed_s = "", -math.inf
        self._throttle = Throttle()

    def failed(self, part: str, error: BaseException) -> None:
        if self._throttle.passes(part):
            log.error(f"the {part} failed", exc_info=error)
        words = f"the {part} failed ({error!r}); see the log"
        self._delivery.outbox.losses["failed_windows"] += 1
        self._failure, self._failed_s = words, self._clock.monotonic()

    def faults(self, readers: Sequence[Reader], analysers: Iterable[Analyser]) -> list[Output]:
        """Raise and clear the system alarms."""
        publisher, delivery = self._publisher, self._delivery
        runner = publisher.configuration.assembly.table.runner
        failure = (
            self._failure if self._clock.monotonic() - self._failed_s < TROUBLE_LASTS_S else ""
        )
        hangs = delivery.stuck_s > _SLOWEST_COMMIT_S and delivery.inbox.load > 0
        if hangs:
            delivery.outbox.incidents.mark(disk_hangs=True)
        troubles = {
            "source": self._source_trouble(readers),
            "accelerator": runner.trouble if runner else None,
            "analysis": self.given_up
            or failure
            or next(filter(None, (a.trouble for a in analysers)), None),
            "model": publisher.configuration.trouble,
            "settings": self.refused_settings or self.misfit,
            "storage": delivery.outbox.trouble,
            "uplink": delivery.trouble,
        }
        time_s = publisher.time_s
        return [
            output
            for subject, words in troubles.items()
            for output in publisher.pipeline.fault(subject, words and printable(words), time_s)
        ]

    def _source_trouble(self, readers: Sequence[Reader]) -> str | None:
        """Time in trouble adds up, and sound time takes it back, so a flapping source counts."""
        now_s = self._clock.monotonic()
        passed_s, self._checked_s = now_s - self._checked_s, now_s
        causes = []
        for reader in readers:
            cause = reader.trouble if reader.live else None
            if not cause and self._stalled(reader):
                cause = "no data: the source has stalled"
            troubled_s = self._troubled_s.get(reader.index, 0.0) + (
                passed_s if cause else -passed_s / 4
            )
            self._troubled_s[reader.index] = min(max(troubled_s, 0.0), SOURCE_PATIENCE_S)
            if cause and (troubled_s >= SOURCE_PATIENCE_S or reader.crash):
                causes.append(f"source {reader.index + 1}: {cause}" if readers[1:] else cause)
        return "; ".join(causes) or None

    def _stalled(self, reader: Reader) -> bool:
        # A logger's silence may be its rhythm, and its source says when it is not.
        excused = reader.stored or (reader.ended and not reader.live)
        return not excused and reader.silent_s > self._publisher.pipeline.stale_after_s(
            reader.index
        )

    def beat(self, readers: Sequence[Reader], analysers: Iterable[Analyser]) -> None:
        """Show the delivery and systemd's watchdog that work goes on."""
        now_s, report = self._clock.monotonic(), self._delivery.report
        if int(now_s) != int(report.vitals.beat_s):
            workers: list[Worker[Any]] = [self._delivery, self._publisher.archive, *analysers]
            # A source that is silent and cannot say why is stuck in its driver. While another
            # measures, a restart would cost more than it mends.
            mute = all(self._stalled(each) and not (each.trouble or each.done) for each in readers)
            mute_s = min(each.silent_s * each.live for each in readers) if mute else 0.0
            if max(mute_s, *(each.stuck_s for each in workers)) < STUCK_AFTER_S:
                notify("WATCHDOG=1")
        configuration = self._publisher.configuration
        runner = configuration.assembly.table.runner
        report.vitals = Vitals(
            not configuration.live,
            self._publisher.time_s,
            now_s,
            self.block_s,
            self.block_s is not None and not any(map(self._stalled, readers)),
            clock_quality(),
            configuration.model_name,
            runner.accelerator if runner else None,
        )
