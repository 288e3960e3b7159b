"""Checks one source: its driver and devices or its folder, and then its signals."""

import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from edge_agent.check.outcome import Outcome, attempt
from edge_agent.check.sensors import Capture, capture, judge, line_name
from edge_agent.clock import SYSTEM_CLOCK
from edge_agent.errors import UserError
from edge_agent.messages import Alarm
from edge_agent.recordings import Selection
from edge_agent.settings import Settings, SourceSettings
from edge_agent.settings.folder import FolderSettings
from edge_agent.settings.replay import FileSettings, ReplaySettings
from edge_agent.sources import Source, open_source
from edge_agent.sources.folder_watch import FolderWatch
from edge_agent.sources.live import LiveSource, SampledSource

_HIDDEN_FROM_THE_SERVICE = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")
"""By ProtectHome and PrivateTmp in its unit."""
_OLD_S = 86400.0
"""A logger whose rhythm is not stated is taken to deliver at least daily."""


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
        elif source and isinstance(self._section, FolderSettings):
            outcome, source = self._folder(self._section, source)
            yield outcome
        if source:
            yield from self._signals(source, duration_s)

    def at_second_hand(self, measuring: bool, alarms: Sequence[Alarm]) -> Iterator[Outcome]:
        """From a running service's own alarms, since a device has only one reader."""
        name = f"signals{self._suffix}"
        if self.source is None:
            return
        if not measuring:
            remedy = "see 'edge-agent status' for the cause, or wait for the warm-up to end"
            yield Outcome(name, "failed", f"the service is getting no data; {remedy}")
            return
        yield Outcome(name, "ok", "the service is measuring; stop it to see each level")
        faults = {each.channel: each.explanation for each in alarms if each.type == "sensor"}
        for channel in (*self.source.layout.channels, *self.source.layout.slow):
            if channel.name in faults:
                yield Outcome(line_name(channel), "failed", faults[channel.name])
            else:
                yield Outcome(line_name(channel), "ok", "no sensor alarm")

    def _signals(self, source: Source, duration_s: float) -> Iterator[Outcome]:
        """Tried even if a device is missing, as the others may measure."""
        name, layout = f"signals{self._suffix}", source.layout
        try:
            heard = self.heard = capture(source, duration_s)
        except UserError as error:
            skipped = Outcome(name, "skipped", f"mend the {self._to_mend} first")
            yield skipped if self._to_mend else Outcome(name, "failed", str(error))
            return
        block = heard.block
        rate = f" at {block.sample_rate_hz:g} Hz" if layout.channels else ""
        kind = "live" if self._settings.live else "replayed or simulated"
        yield Outcome(name, "ok", f"{block.duration_s:.0f} s{rate}, {kind}")
        yield from judge(source, heard, self._settings.sensors)

    def _folder(self, section: FolderSettings, source: Source) -> tuple[Outcome, Source | None]:
        """Also a replay of the newest file, which stands for the logger's signals."""
        name, path = f"folder{self._suffix}", section.path
        try:
            files = FolderWatch(path, section.pattern, SYSTEM_CLOCK).files()
            _refuse_hidden(path.resolve())
            if not files:
                return Outcome(name, "warning", f"{path} holds no {section.pattern} yet"), None
            newest = max(files, key=lambda each: files[each].st_mtime)
            options = {key: getattr(section, key) for key in FileSettings.model_fields}
            replay = ReplaySettings.model_construct(
                type="replay", files=[newest], speed=0, **options
            )
            played = open_source(replay, self._expected)
        except UserError as error:
            return Outcome(name, "failed", str(error)), None
        except OSError as error:
            remedy = "correct source.path, or let the service's user read it"
            return Outcome(name, "failed", f"cannot list {path}: {error.strerror}; {remedy}"), None
        if source.layout.pending:
            cause = "it does not say when it was recorded, or a simulator wrote it"
            return Outcome(name, "failed", f"{newest} cannot pass for live: {cause}"), played
        age_s = max(0.0, time.time() - files[newest].st_mtime)
        seen = f"{newest.name} is the newest file of {len(files)}, and {age_s / 60:,.0f} min old"
        if age_s > 2 * (section.every_s or _OLD_S / 2):
            return Outcome(name, "warning", f"{seen}; check that the logger delivers"), played
        return Outcome(name, "ok", seen), played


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
