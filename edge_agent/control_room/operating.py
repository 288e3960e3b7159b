"""What an operator asks of a gateway or an alarm. Do not hold the fleet's lock, as these wait."""

from typing import Any

from edge_agent.control_room.fleet import Fleet
from edge_agent.control_room.gateway import Gateway
from edge_agent.control_room.silence import restart_delay
from edge_agent.control_room.stream import identity
from edge_agent.errors import UserError
from edge_agent.messages import Alarm

_DONE = {
    "acknowledge": "Acknowledged",
    "shelve": "Shelved",
    "unshelve": "Unshelved",
    "reset": "Reset",
}


def ask(fleet: Fleet, gateway: Gateway, **fields: Any) -> tuple[str, bytes]:
    """Send a command and wait for the gateway's words and data."""
    link = fleet.link
    if link is None:
        raise UserError("Not sent: the console has no connection to the broker.")
    if gateway.status and not gateway.status.online:
        raise UserError("Not sent: the gateway is offline.")
    return fleet.commands.ask(link, gateway, **fields)


def operate(
    fleet: Fleet,
    gateway: Gateway,
    alarm: Alarm,
    action: str,
    by: str,
    note: str,
    duration_s: float | None = None,
) -> str:
    """Acknowledge, shelve, unshelve or reset, and say what came of it."""
    by, note = by.strip(), note.strip()
    if not by:
        raise UserError("Give your name.")
    if not note and action in ("shelve", "reset"):
        raise UserError(f"Add a note that says why you {action} it.")
    with fleet.lock:
        held = next((a for a in gateway.open_alarms() if identity(a) == identity(alarm)), None)
        if held is None:
            raise UserError("This alarm is over.")
        known = gateway.knows(held)
        out_of_reach = fleet.outage or fleet.condition(gateway).link in ("offline", "stale")
        # An acknowledgement stops the calls, and that cannot wait for a gateway to come back.
        if not known or (out_of_reach and action == "acknowledge"):
            fleet.own.operate(gateway, held, action, duration_s, by=by, note=note or None)
            if action == "reset":
                restart_delay(gateway, held)
            fleet.tell()
            why = ", as the gateway is out of reach" if known else ""
            return f"{_DONE[action]} in this console{why}."
    fields = {"action": action, "by": by, "note": note, "duration_s": duration_s}
    detail, _ = ask(fleet, gateway, **fields, alarm=held.name, episode=held.episode)
    return f"The gateway confirmed: {detail}."
