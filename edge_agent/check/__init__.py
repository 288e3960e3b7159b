"""``edge-agent check``: whether this gateway, with these settings, is fit to be left alone."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from edge_agent.check.broker import check_broker
from edge_agent.check.machine import check_clock, check_disk, check_speed
from edge_agent.check.outcome import Outcome, attempt
from edge_agent.check.sources import SourceCheck
from edge_agent.detectors.contract import Detector
from edge_agent.detectors.table import DetectorTable
from edge_agent.errors import UserError
from edge_agent.messages import Alarm, Status, alarm_name
from edge_agent.service.configuration import Configurator
from edge_agent.service.control import NotRunningError, ask
from edge_agent.settings import Settings, load_settings
from edge_agent.signals import Layout
from edge_agent.store.folder import folder_for
from edge_agent.store.history import parse_message

__all__ = ["Outcome", "check_gateway"]

_ALARM_OF_LINE = {
    "accelerator": "system-accelerator",
    "broker": "system-uplink",
    "disk": "system-storage",
    "model": "system-model",
}
"""The service's alarms about what a line of the check tries too."""
_UNREAD = "the running service does not report on this source; restart it"


def check_gateway(config: Path, duration_s: float, say: Callable[[str], None]) -> Iterator[Outcome]:
    """Each outcome as soon as it is known. It changes nothing, and disturbs no running service."""
    try:
        settings = load_settings(config)
    except UserError as error:
        yield Outcome("settings", "failed", str(error))
        return
    yield Outcome("settings", "ok", f"{settings.site}/{settings.gateway} in {config}")
    folder = folder_for(settings.state_dir, live=settings.live, config=config)
    with ExitStack() as cleanup:
        checkup = _Checkup(settings, folder, cleanup)
        yield attempt("service", checkup.find_service)
        yield from checkup.with_alarms(checkup.parts(duration_s, say))


class _Checkup:
    """The checks that build on each other. What could not be made stays None."""

    def __init__(self, settings: Settings, folder: Path, cleanup: ExitStack) -> None:
        self._settings, self._folder, self._cleanup = settings, folder, cleanup
        self._devices_free = False
        self._status: Status | None = None
        self._alarms: list[Alarm] = []
        self._troubles: dict[int, str | None] = {}
        self._offline: str | None = None
        self._table: DetectorTable | None = None
        self._sources: list[SourceCheck] = []
        self._detectors: list[Detector] | None = None

    def find_service(self) -> str:
        try:
            answer = ask(self._folder, {"request": "status"})
        except NotRunningError:
            self._devices_free = True
            return "not running, so the devices are tried directly"
        self._status = Status.model_validate(answer["status"])
        self._offline = answer["offline"]
        self._troubles = dict(enumerate(answer.get("sources", ())))
        messages = map(parse_message, answer["current"])
        self._alarms = [each for each in messages if isinstance(each, Alarm) and each.active]
        return f"{self._status.version} is running, so it is asked about the devices that it holds"

    def with_alarms(self, outcomes: Iterator[Outcome]) -> Iterator[Outcome]:
        """Each open system or sensor alarm fails the line of its part, or one of its own."""
        left = {a.name: a.explanation for a in self._alarms if a.type in ("sensor", "system")}
        for outcome in outcomes:
            part, _, channel = outcome.name.partition(" ")
            is_sensor = part in ("channel", "thermometer")
            name = alarm_name("sensor", channel) if is_sensor else _ALARM_OF_LINE.get(part, "")
            overruled = name in left and outcome.status != "failed"
            yield Outcome(outcome.name, "failed", left.pop(name)) if overruled else outcome
        for name, explanation in left.items():
            yield Outcome(name, "failed", explanation)

    def parts(self, duration_s: float, say: Callable[[str], None]) -> Iterator[Outcome]:
        loading = attempt("model", self.load)
        yield from self.sources(duration_s, say)
        yield attempt("model", self.fit) if loading.status == "ok" else loading
        yield self.accelerator()
        yield self.broker()
        yield check_clock()
        yield check_disk(self._folder, self._settings.storage)
        yield self.speed()

    def load(self) -> str:
        settings = self._settings
        changes = {"model": Configurator(self._folder).model_in_force(settings)}
        accelerator = settings.accelerator
        if not self._devices_free:
            accelerator = accelerator.model_copy(update={"type": "cpu"})
        self._table = DetectorTable(
            settings.model_copy(update={**changes, "accelerator": accelerator})
        )
        self._cleanup.callback(self._table.close)
        return "loaded"

    def sources(self, duration_s: float, say: Callable[[str], None]) -> Iterator[Outcome]:
        settings, status = self._settings, self._status
        if not settings.sources:
            yield Outcome("source", "failed", "missing; add it as config.example.yaml shows")
        bare = settings.model_copy(update={"model": None, "baseline": None})
        expected = (self._table or DetectorTable(bare)).expected
        for index, section in enumerate(settings.sources):
            self._sources.append(check := SourceCheck(settings, index, expected))
            yield from check.open()
            yield from check.devices()
            trouble = self._troubles.get(index, _UNREAD) if status else None
            if section.type == "folder":
                yield from check.from_files(duration_s, running=bool(status), trouble=trouble)
            elif self._devices_free or not settings.live:
                yield from check.at_first_hand(duration_s, say)
            elif status:
                yield from check.at_second_hand(trouble)
            else:
                yield Outcome("signals", "skipped", "a service may hold the devices")

    def _layouts(self) -> list[Layout]:
        """Of all sources, or of none unless each has opened and knows its channels."""
        layouts = [each.source.layout for each in self._sources if each.source]
        known = len(layouts) == len(self._sources) and not any(each.pending for each in layouts)
        return layouts if known else []

    def fit(self) -> str:
        table, settings, layouts = self._table, self._settings, self._layouts()
        assert table
        if not layouts:
            return "the files load, but were not tried against the sources' channels"
        detectors = table.for_sources(layouts)
        if not any(each.vouches for each in detectors):
            raise UserError(
                "no detector can judge the bridge; set model, limits, or modes.enabled: true"
            )
        self._detectors = detectors
        parts = [table.bundle.name if table.bundle else "no bundle"]
        if settings.modes.enabled and any(each.channels for each in layouts):
            parts.append("a baseline file" if table.baseline else "a baseline learned on site")
        parts += [f"limits on {len(settings.limits)} of the channels"] * bool(settings.limits)
        return f"{', '.join(parts)}; the detectors fit the channels"

    def accelerator(self) -> Outcome:
        name, wanted = "accelerator", self._settings.accelerator
        runner = self._table.runner if self._table else None
        if runner is None:
            return Outcome(name, "skipped", "no model is loaded")
        if wanted.type == "cpu":
            return Outcome(name, "ok", f"the CPU, through {wanted.runtime}")
        if self._devices_free:
            runner.settled.wait()
            working, trouble = runner.accelerator == "edgetpu", runner.trouble
        elif self._status:
            working, trouble = self._status.accelerator == "edgetpu", None
        else:
            return Outcome(name, "skipped", "a service may hold the Edge TPU")
        if working:
            return Outcome(name, "ok", "the Edge TPU, which passes the model's test vectors")
        return Outcome(name, "failed", trouble or "on the CPU; see 'edge-agent status' for why")

    def broker(self) -> Outcome:
        if self._offline:
            return Outcome("broker", "failed", self._offline)
        mqtt = self._settings.mqtt
        # The service's own client id would evict it, and its credentials are closed to others.
        needs_its_place = mqtt.client_id or (mqtt.username and not mqtt.password_file)
        if self._devices_free or not needs_its_place:
            return check_broker(self._settings, every_topic=self._devices_free)
        if self._status is None:
            return Outcome("broker", "skipped", "a service may hold the connection")
        return Outcome("broker", "ok", "the service is connected; stop it to try an alarm's path")

    def speed(self) -> Outcome:
        if self._detectors is None:
            return Outcome("speed", "skipped", "mend the source and the model first")
        heard = [each.heard for each in self._sources]
        try:
            return check_speed(self._settings, self._layouts(), self._detectors, heard)
        except UserError as error:
            return Outcome("speed", "failed", str(error))
