"""What ``status``, ``alarms`` and ``model`` show and ask for.

``edge-agent status`` must answer at once, so messages are plain JSON here, not their types.
"""

import json
import secrets
from contextlib import nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from edge_agent.errors import UserError, printable
from edge_agent.service.control import Json, NotRunningError, ask, operator
from edge_agent.store.database import reading

_UNITS_S = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def overview(folder: Path) -> Json:
    """The gateway as its service sees it, or else as its database was left."""
    try:
        answer = ask(folder, {"request": "status"}, timeout_s=5)
    except NotRunningError:
        answer = _as_left(folder)
    return view_of(answer) | {"state_dir": str(folder)}


def _as_left(folder: Path) -> Json:
    answer: Json = {"doubt": "the service is not running", "current": []}
    status: Json = {"online": False, "backlog": None}
    try:
        with reading(folder) as database:
            query = "SELECT payload FROM current JOIN messages USING (seq) ORDER BY seq"
            payloads = [payload for (payload,) in database.execute(query)]
            view_of(answer | {"current": payloads, "status": status})
            (status["backlog"],) = database.execute("SELECT count(*) FROM unsent").fetchone()
        answer["current"] = payloads
    except UserError as error:
        answer["error"] = str(error)
    return answer | {"status": status}


def view_of(answer: Json) -> Json:
    """From the service's answer to a request for its status."""
    current = [json.loads(payload) for payload in answer["current"]]
    state = next((each for each in current if each["kind"] == "state"), None)
    running = answer["status"]["online"]
    if state and state["condition"] != "damaged" and (reason := answer["doubt"]):
        state |= {"condition": "unknown", "label": None, "reason": reason, "valid_for_s": 0.0}
    return {
        "running": running,
        "connected": running and answer["offline"] is None,
        "offline_reason": answer.get("offline"),
        "condition": state["condition"] if state else "unknown",
        "state": state,
        "alarms": [each for each in current if each["kind"] == "alarm" and each["active"]],
        "status": answer["status"],
        "models": answer.get("models"),
        "error": answer.get("error"),
    }


def status_text(view: Json) -> str:
    state, status = view["state"] or {}, view["status"]
    rows = {
        "condition": f"{view['condition']}: {state.get('reason', 'nothing has been judged yet')}",
        "service": "not running",
        "alarms": ", ".join(map(_name, view["alarms"])) or "none",
        "degraded": ", ".join(state.get("degraded", ())),
        "backlog": f"{status['backlog']} messages",
    }
    if view["error"]:
        rows |= {"condition": f"unknown: {view['error']}", "alarms": "", "backlog": ""}
    if view["running"]:
        age_s, waited_s = status["data_age_s"], status["backlog_age_s"]
        origin = "simulated or replayed" if status["simulated"] else "live"
        rows["service"] = f"running {status['site']}/{status['gateway']}, {status['version']}"
        rows["backlog"] += f", the oldest from {_span(waited_s)} ago" if waited_s else ""
        rows |= {
            "broker": view["offline_reason"] or "connected",
            "data": f"{origin}, " + ("none yet" if age_s is None else f"{_span(age_s)} old"),
            "losses": ", ".join(f"{n} {k.replace('_', ' ')}" for k, n in status["losses"].items()),
            "model": status["model"] and f"{status['model']} on the {status['accelerator']}",
            "clock": status["clock"],
        }
    rows["folder"] = view["state_dir"]
    return "\n".join(f"{name:<10} {printable(text)}" for name, text in rows.items() if text)


def _span(seconds: float) -> str:
    for unit in ("d", "h", "min"):
        if seconds >= 2 * _UNITS_S[unit]:
            return f"{seconds / _UNITS_S[unit]:.0f} {unit}"
    return f"{seconds:g} s"


def _name(alarm: Json) -> str:
    return "-".join(filter(None, (alarm["type"], alarm["channel"])))


def _time(stamp: str) -> str:
    return f"{stamp[:19]}Z"


def alarms_text(alarms: list[Json]) -> str:
    lines = []
    for alarm in alarms:
        marks = [alarm["severity"], "acknowledged" if alarm["acknowledged"] else "unacknowledged"]
        if alarm["shelved"]:
            marks.append(f"shelved until {_time(alarm['shelved_until'])}")
        lines.append(f"{_name(alarm)}: {', '.join(marks)}, since {_time(alarm['since'])}")
        lines += [f"  {alarm['explanation']}", f"  episode {alarm['episode']}"]
    return "\n".join(map(printable, lines)) or "no active alarms"


def audit_trail(folder: Path, count: int) -> list[Json]:
    """The last ``count`` alarm messages, oldest first."""
    query = "SELECT payload FROM messages WHERE subtopic GLOB 'alarm/*' ORDER BY seq DESC LIMIT ?"
    with reading(folder) as database:
        return [json.loads(payload) for (payload,) in database.execute(query, (count,))][::-1]


def audit_text(alarms: list[Json]) -> str:
    lines = []
    for alarm in alarms:
        cause = "it was: " * (not alarm["active"]) + alarm["explanation"]
        said = f"by {alarm['by']}: {alarm['note'] or ''}" if alarm["by"] else cause
        what = f"{_name(alarm)} {alarm['event']} ({alarm['severity']})"
        lines.append(printable(f"{_time(alarm['time'])}  {what}  {said.removesuffix(': ')}"))
    return "\n".join(lines) or "no alarm has been raised"


def duration_s(text: str) -> float:
    """A duration such as 90, 30m, 8h or 2d."""
    number = text.strip().lower().rstrip("dhimns")
    try:
        return float(number) * _UNITS_S[text.strip().lower()[len(number) :] or "s"]
    except (ValueError, KeyError):
        raise UserError(f"'{text}' is not a duration; write it like 30m, 8h or 2d") from None


def command(folder: Path, action: str, by: str | None, **fields: Any) -> str:
    """Give the running service a command; returns its answer."""
    fields |= {
        "id": secrets.token_hex(8),
        "action": action,
        "by": operator(by),
        "expires": datetime.now(UTC).isoformat(),
    }
    return printable(ask(folder, {"request": "command", "command": fields})["detail"])


def change_model(folder: Path, action: str, bundle: Path | None, by: str | None) -> str:
    """Have the running service switch, roll back or try a model; returns its answer."""
    request = {"request": action, "by": operator(by), "name": bundle and bundle.name}
    if bundle and not bundle.is_file():
        raise UserError(f"{bundle}: no such file; give the path of a model bundle")
    with bundle.open("rb") if bundle else nullcontext() as file:
        return printable(ask(folder, request, file, timeout_s=600)["detail"])


def models(folder: Path) -> Json:
    """The active, previous and shadow models, and how the shadow has done since the last change."""
    chosen = ask(folder, {"request": "status"})["models"]
    view = {role: chosen[role] for role in ("active", "previous", "shadow")}
    if view["shadow"]:
        query = """
            SELECT count(declined), total(alarm > 0), avg(declined) FROM (
                SELECT json_extract(payload, '$.scores.shadow_alarm') AS alarm,
                       json_extract(payload, '$.scores.shadow_declined') AS declined
                FROM messages WHERE subtopic = 'summary' AND seq > (
                    SELECT coalesce(max(seq), 0) FROM messages
                    WHERE subtopic = 'change' AND json_extract(payload, '$.what') = 'model'
                )
            )
        """
        with reading(folder) as database:
            minutes, alarming, declined = database.execute(query).fetchone()
        view["shadow"] |= {"minutes": minutes, "alarming": int(alarming), "declined": declined}
    return view


def models_text(view: Json) -> str:
    lines = [
        f"{role:<10} " + (f"{model['name']} ({model['sha256'][:12]})" if model else "none")
        for role, model in view.items()
    ]
    if (shadow := view["shadow"]) and shadow["minutes"]:
        lines.append(
            f"{'':<10} would have alarmed in {shadow['alarming']} of {shadow['minutes']} minutes, "
            f"and declined {shadow['declined']:.0%} of windows"
        )
    return "\n".join(map(printable, lines))
