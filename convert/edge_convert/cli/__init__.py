"""The ``edge-convert`` command: arguments and wiring, no logic."""

from edge_agent.cli.frame import run_program

COMMANDS = ("simulate", "z24", "train", "evaluate", "export", "edgetpu", "grid")


def main() -> None:
    run_program("edge-convert", "Make and score models for edge-agent.", __name__, COMMANDS)
