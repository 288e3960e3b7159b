"""Gateways that share a site, as the one bridge that they watch, and the order of bridges."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import urlencode

from edge_agent.control_room.fleet import Fleet
from edge_agent.control_room.gateway import WORST_FIRST, Gateway, ShownCondition
from edge_agent.control_room.stream import is_fault
from edge_agent.messages import SEVERITIES, Alarm
from edge_agent.reports import wording


class Chip(NamedTuple):
    """An alarm in a list."""

    url: str
    title: str
    severity: str
    handling: str
    location: str | None
    confidence: float | None
    structural: bool
    """It is about the bridge, and not about the monitoring."""

    @property
    def calling(self) -> bool:
        return self.handling == "unacknowledged"

    def rank(self) -> tuple[bool, bool, int]:
        """What the bridge did comes first; then what nobody has answered; then the worst."""
        return not self.structural, not self.calling, -SEVERITIES.index(self.severity)


class Part(NamedTuple):
    """One of a bridge's gateways."""

    url: str
    name: str
    shown: str
    version: str
    model: str | None
    baseline: str | None


class BridgeRow(NamedTuple):
    """As bad as its worst part. It holds only what is shown, so that its row can be cached."""

    site: str
    simulated: bool
    condition: ShownCondition
    small_change: bool
    """It is damaged on small anomalies alone."""
    worst: Part
    parts: tuple[Part, ...]
    chips: tuple[Chip, ...]

    @property
    def group(self) -> str:
        """Simulated data never adds to the count of healthy bridges."""
        if self.small_change:
            return "changed"
        shown = self.condition.shown
        return "simulated" if self.simulated and shown == "healthy" else shown

    def rank(self) -> tuple[Any, ...]:
        """Real bridges that need someone come first, and unanswered findings first among them."""
        shown = self.condition.shown
        quiet = shown in ("healthy", "learning") and not self.chips
        # A bridge that has been struck outranks any that is merely silent.
        findings = [chip.rank() for chip in self.chips if chip.structural]
        finding = min(findings, default=(shown != "damaged", True, 0))
        trouble = min((chip.rank() for chip in self.chips), default=(True, True, 1))
        return quiet, self.simulated, finding, WORST_FIRST.index(shown), trouble, self.site


def url(path: str, key: str, stream: str = "", episode: str = "") -> str:
    query = {"gateway": key} | ({"stream": stream, "episode": episode} if stream else {})
    return f"{path}?{urlencode(query, safe='/')}"


def chip(gateway: Gateway, alarm: Alarm, *, over: bool = False, named: bool = False) -> Chip:
    """``named`` adds the gateway's name, for a bridge that has several."""
    return Chip(
        url("alarm", gateway.key, alarm.stream, alarm.episode),
        wording.alarm_title(alarm) + f" ({gateway.name})" * named,
        alarm.severity,
        wording.handling(alarm, over=over),
        alarm.location,
        alarm.confidence,
        not is_fault(alarm),
    )


def baseline_words(gateway: Gateway) -> str | None:
    baseline = gateway.stream.baseline
    if baseline and baseline.modes:
        return f"{len(baseline.modes)} modes, {baseline.time.date()}"
    return None


def _part(gateway: Gateway, condition: ShownCondition) -> Part:
    status, baseline = gateway.status, baseline_words(gateway)
    version, model = (status.version, status.model) if status else ("unknown", None)
    return Part(url("bridge", gateway.key), gateway.name, condition.shown, version, model, baseline)


def bridge_of(fleet: Fleet, gateways: Sequence[Gateway]) -> BridgeRow:
    several, names, chips, parts = len(gateways) > 1, set(), [], []
    for gateway in gateways:
        condition, own = fleet.condition(gateway), gateway.open_alarms()
        own_chips = [chip(gateway, alarm, named=several) for alarm in own]
        worst = min((each.rank() for each in own_chips), default=(True, True, 1))
        parts.append(
            (WORST_FIRST.index(condition.shown), worst, condition, _part(gateway, condition))
        )
        if condition.shown == "damaged":
            names.add(wording.condition_name(condition.shown, own))
        chips += own_chips
    *_, condition, part = min(parts, key=lambda each: each[:2])
    if condition.shown == "damaged" and several:
        silences = (each[2].link for each in parts if each[2].link != "live")
        condition = condition._replace(silent=min(silences, key=WORST_FIRST.index, default=None))
    return BridgeRow(
        gateways[0].site,
        gateways[0].simulated,
        condition,
        names == {wording.SMALL_CHANGE},
        part,
        tuple(each[-1] for each in parts),
        tuple(sorted(chips, key=Chip.rank)),
    )


def neighbours(fleet: Fleet, gateway: Gateway) -> list[Gateway]:
    """The gateways of this one's bridge, with itself. Simulated ones make a bridge of their own."""
    site = gateway.site, gateway.simulated
    same = [each for each in fleet.gateways.values() if (each.site, each.simulated) == site]
    return sorted(same, key=lambda each: each.name) or [gateway]
