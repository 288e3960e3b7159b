"""Times, amounts and names as the pages spell them."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from edge_agent.messages import SEVERITIES, Alarm

NOTHING = "\N{EN DASH}"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ALARMS = {
    "damage": "Damage",
    "anomaly": "Anomaly",
    "impact": "Impact",
    "limit": "Limit",
    "sensor": "Sensor fault",
    "system": "Gateway fault",
}
OWN_STREAM = "~console"
"""The stream of the alarms that a console raises itself."""
_OWN_ALARMS = {"offline": "Gateway silent", "broker": "Broker lost"}
_MARKED_CHANGE, _LARGE_CHANGE = 0.02, 0.05
"""Weather alone can leave a healthy day's frequencies 2 % off; 5 % is a tenth of the stiffness."""
_CHANGES = (
    "A small change, to inspect",
    "A marked change in how the structure vibrates",
    "A large change in how the structure vibrates",
)
# Where the list separator is a semicolon or a tab, a cell also begins after one of those.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")
SMALL_CHANGE = "Change to inspect"
SPOT_TEMPERATURES = "Temperatures come from one reading a minute, so a brief peak may be missing."
"""A summary holds a thermometer's last reading, but the extremes of any other slow channel."""
_STEADY_PER_DAY = 5e-5
"""Less than this would be printed as 0.00 % a day."""


def moment(time: datetime | float) -> str:
    """A time or UTC seconds, always in UTC, so that two readers never mean different hours."""
    when = time if isinstance(time, datetime) else _EPOCH + timedelta(seconds=round(time, 3))
    return f"{when.astimezone(UTC):%Y-%m-%d %H:%M:%S}"


def span(seconds: float) -> str:
    """A duration in its two largest units."""
    if seconds < 59.5:
        return f"{seconds:.2g} s"
    minutes, rest_s = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "min"), (rest_s, "s")]
    first = next(index for index, (count, _) in enumerate(parts) if count)
    return " ".join(f"{count} {unit}" for count, unit in parts[first : first + 2] if count)


def number(value: float | None, form: str = ".3g", unit: str = "") -> str:
    return NOTHING if value is None else f"{value:{form}}\N{NO-BREAK SPACE}{unit}".rstrip()


def percent(share: float | None, form: str = ".1f") -> str:
    """A share of 1. Nothing is rounded to 0 or 100 %."""
    if share is not None and 0.999 < share < 1 - 1e-9:
        share = 0.999
    if share is not None and 0 < share < 0.001:
        return f"<{percent(0.001)}"
    return number(None if share is None else 100 * share, form, "%")


def capitalised(text: str) -> str:
    """Unless it begins with a name such as ``a3``."""
    return text[0].upper() + text[1:] if text.partition(" ")[0].isalpha() else text


def sentence(text: str) -> str:
    """Capitalised, and with a full stop."""
    text = capitalised(text)
    return text if text[-1:] in ".!?…" else f"{text}."


def inert(text: str) -> str:
    """With a quote wherever a spreadsheet would begin a formula."""
    return _FORMULA.sub("'", text.encode(errors="replace").decode().replace("\0", ""))


def alarm_title(alarm: Alarm) -> str:
    title, subject = _ALARMS[alarm.type], alarm.channel
    if alarm.stream == OWN_STREAM and subject:
        route = subject.removeprefix("route-")
        return _OWN_ALARMS.get(subject, f"Notification route {route} failing")
    return f"{title}: {subject}" if subject else title


def is_modal(alarm: Alarm) -> bool:
    """Whether it is the baseline's anomaly. Another detector's may be of any quantity."""
    return alarm.type == "anomaly" and alarm.raised_by == "baseline"


def _size(anomaly: Alarm) -> int:
    """0 to 2, by the change of frequency or by the severity, whichever says more."""
    change = abs(anomaly.change or 0) if is_modal(anomaly) else 0
    size = (change >= _MARKED_CHANGE) + (change >= _LARGE_CHANGE)
    return max(size, SEVERITIES.index(anomaly.severity))


def alarm_headline(alarm: Alarm) -> str | None:
    """A change of the modes in words that follow its size. Other alarms explain themselves."""
    return _CHANGES[_size(alarm)] if is_modal(alarm) else None


def condition_name(condition: str, alarms: Iterable[Alarm]) -> str:
    """A bridge that is ``damaged`` on small anomalies alone has changed, and no more is known."""
    causes = [alarm for alarm in alarms if alarm.type in ("damage", "anomaly", "limit")]
    causes = [alarm for alarm in causes if alarm.latches]
    small = causes and all(alarm.type == "anomaly" and not _size(alarm) for alarm in causes)
    return SMALL_CHANGE if condition == "damaged" and small else condition.capitalize()


def shift(share: float | None) -> str:
    """A relative change, to the digits that an alarm's own sentence gives."""
    return number(None if share is None else 100 * share, "+.1f", "%")


def trend(alarm: Alarm) -> str:
    if alarm.passed:
        return "Gone away again"
    if (rate := alarm.change_per_day) is None:
        return "Too early to tell" if is_modal(alarm) and alarm.change is not None else NOTHING
    if abs(rate) < _STEADY_PER_DAY:
        return "Steady"
    course = "Growing" if rate * (alarm.change or 0) >= 0 else "Easing"
    return f"{course} by {number(100 * abs(rate), '.2f', '%')} a day"


def handling(alarm: Alarm, *, over: bool = False) -> str:
    """Where an alarm stands with its operators. ``over``: a later episode has taken its place."""
    if not alarm.active:
        return "reset" if alarm.event == "reset" or alarm.latches else "cleared"
    if over:
        return "superseded"
    if alarm.shelved:
        return "shelved"
    return "acknowledged" if alarm.acknowledged else "unacknowledged"
