"""The ``edge-agent`` command: arguments and wiring, no logic."""

from edge_agent.cli.frame import run_program

COMMANDS = (
    *("demo", "inspect", "replay", "modes", "baseline"),
    *("run", "check", "status", "alarms", "model", "console", "report"),
)


def main() -> None:
    run_program("edge-agent", "Watch a bridge's vibration for damage.", __name__, COMMANDS)
