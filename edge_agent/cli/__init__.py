"""The ``edge-agent`` command: arguments and wiring, no logic."""

import os

from edge_agent.cli.frame import run_program

COMMANDS = (
    *("demo", "inspect", "replay", "modes", "baseline"),
    *("run", "check", "status", "alarms", "model", "console", "report"),
)


def main() -> None:
    # The matrices are small and the agent runs its own threads, so BLAS threads only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    run_program("edge-agent", "Watch a bridge's vibration for damage.", __name__, COMMANDS)
