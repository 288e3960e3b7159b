"""Checks one source: its driver and devices or its folder, and then its signals."""

import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from edge_agent.check.outcome import Outcome, attempt
from edge_agent.check.sensors import Capture, capture, judge, line_name
from edge_agent.check.tail import Tail
from edge_agent.clock import SYSTEM_CLOCK
from edge_agent.errors import UserError
from edge_agent.messages import utc
from edge_agent.recordings import Selection
from edge_agent.settings import Settings, SourceSettings
from edge_agent.settings.folder import FolderSettings
from edge_agent.signals import Layout
from edge_agent.sources import Source, open_source
from edge_agent.sources.folder import HALF_WRITTEN_S
from edge_agent.sources.folder_watch import FolderWatch
from edge_agent.sources.live import LiveSource, SampledSource

_HIDDEN_FROM_THE_SERVICE = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")
"""By ProtectHome and PrivateTmp in its unit."""
_FILES_READ = 3
"""The fewest from which the source learns a logger's rhythm, as it distrusts the first."""


class SourceCheck:
    """``source`` and ``heard`` stay None where they could not be had."""

    def __init__(self, settings: Settings, index: int, expected: Selection) -> None:
        self._settings, self._expected = settings, expected
        self._section: SourceSettings = settings.sources[index]
        self._suffix = f" {index + 1}" if len(settings.sources) > 1 else ""
        self._to_mend: str | None = None
        self.source: Source | None = None
        self.heard: Capture | None = None

    def open(self) -> Iterator[Outcome]:
        """Makes the source, which touches no device."""
        section = self._section
        if section.type in ("replay", "simulator"):
            section = section.model_copy(update={"speed": 0})
        try:
            self.source = open_source(section, self._expected)
        except UserError as error:
            yield Outcome(f"source{self._suffix}", "failed", str(error))

    def devices(self) -> Iterator[Outcome]:
        """Looks for them, which disturbs no running service."""
        if isinstance(source := self.source, LiveSource):
            for name, check in (("driver", source.driver), ("devices", source.devices)):
                yield (outcome := attempt(name + self._suffix, check))
                if outcome.status == "failed":
                    self._to_mend = name
                    return

    def at_first_hand(self, duration_s: float, say: Callable[[str], None]) -> Iterator[Outcome]:
        source = self.source
        if isinstance(source, LiveSource) and self._to_mend != "driver":
            warming = isinstance(source, SampledSource) and source.warm_up_s
            first = f"Warming up for {warming:g} s, then listening" if warming else "Listening"
            say(f"{first} for {duration_s:g} s.")
        if source:
            yield from self._signals(source.layout, lambda: capture(source, duration_s))

    def at_second_hand(self, trouble: str | None) -> Iterator[Outcome]:
        """From what a running service says of this source, since a device has only one reader."""
        name = f"signals{self._suffix}"
        if trouble:
            yield Outcome(name, "failed", trouble)
        elif self.source:
            yield Outcome(name, "ok", "the service is measuring; stop it to see each level")
            for channel in (*self.source.layout.channels, *self.source.layout.slow):
                yield Outcome(line_name(channel), "ok", "no sensor alarm")

    def from_files(
        self, duration_s: float, *, running: bool, trouble: str | None
    ) -> Iterator[Outcome]:
        """A folder's newest data. ``trouble`` is what a ``running`` service says of it."""
        section, name = self._section, f"folder{self._suffix}"
        assert isinstance(section, FolderSettings)
        if self.source is None:
            return
        try:
            files = FolderWatch(section.path, section.pattern, SYSTEM_CLOCK).files()
            _refuse_hidden(section.path.resolve())
        except UserError as error:
            yield Outcome(name, "failed", str(error))
            return
        except OSError as error:
            remedy = "correct source.path, or let the service's user read it"
            yield Outcome(name, "failed", f"cannot list {section.path}: {error.strerror}; {remedy}")
            return
        if not files:
            empty = f"{section.path} holds no {section.pattern} yet"
            yield Outcome(name, "failed" if trouble else "warning", trouble or empty)
            return
        paths = sorted(files, key=lambda each: files[each].st_mtime)[-_FILES_READ:]
        tail = Tail(section, self._expected, paths, duration_s)
        if trouble := trouble or self._from_the_future(section, paths, tail):
            yield Outcome(name, "failed", trouble)
        # A running service has learned how often the logger delivers, which files may not show.
        elif tail.trouble and not (running and tail.layout):
            unfinished = time.time() - files[paths[-1]].st_mtime < HALF_WRITTEN_S
            yield Outcome(
                name, "warning" if unfinished and not tail.late else "failed", tail.trouble
            )
        else:
            seen = f"the newest data is from {utc(tail.last_s):%Y-%m-%d %H:%M} UTC"
            yield Outcome(name, "ok", f"{paths[-1].name} is the newest of {len(files)}; {seen}")
        if tail.layout:
            layout = replace(tail.layout, slow=self.source.layout.slow)
            yield from self._signals(layout, lambda: tail.capture(layout))

    def _from_the_future(
        self, section: FolderSettings, paths: list[Path], tail: Tail
    ) -> str | None:
        """As the source says once it sees a table grow by rows.

        Until then it allows for hourly deliveries, which would hide the next time zone.
        """
        if not tail.layout or tail.last_s <= time.time():
            return None
        by_rows = section.model_copy(update={"every_s": 1 / tail.layout.sample_rate_hz})
        tails = (Tail(by_rows, self._expected, [path], 0) for path in reversed(paths))
        return next(
            (each.trouble for each in tails if each.late and each.last_s > time.time()), None
        )

    def _signals(self, layout: Layout, listen: Callable[[], Capture]) -> Iterator[Outcome]:
        """Tried even if a device is missing, as the others may measure."""
        name = f"signals{self._suffix}"
        try:
            heard = self.heard = listen()
        except UserError as error:
            skipped = Outcome(name, "skipped", f"mend the {self._to_mend} first")
            yield skipped if self._to_mend else Outcome(name, "failed", str(error))
            return
        block = heard.block
        rate = f" at {block.sample_rate_hz:g} Hz" if layout.channels else ""
        kind = "live" if self._settings.live else "replayed or simulated"
        yield Outcome(name, "ok", f"{block.duration_s:.0f} s{rate}, {kind}")
        faults = self.source.faults if isinstance(self.source, LiveSource) else {}
        yield from judge(layout, heard, faults, self._settings.sensors)


def _refuse_hidden(folder: Path) -> None:
    """This command runs outside the unit's sandbox, and sees folders that the service cannot."""
    if not any(map(folder.is_relative_to, _HIDDEN_FROM_THE_SERVICE)):
        return
    if not shutil.which("systemctl"):
        return
    command = ["systemctl", "show", "edge-agent", "-p", "LoadState", "-p", "BindReadOnlyPaths"]
    shown = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    if "LoadState=loaded" in shown and not any(
        f"{each}:" in shown for each in (folder, *folder.parents[:-1])
    ):
        raise UserError(
            f"the service's sandbox hides {folder}; run 'sudo systemctl edit edge-agent' and add "
            f"BindReadOnlyPaths={folder} under [Service]"
        )
