"""The ``edge-convert`` command: arguments and wiring, no logic."""

import os

from edge_agent.cli.frame import run_program

COMMANDS = ("simulate", "z24", "train", "evaluate", "export", "edgetpu", "grid")


def main() -> None:
    # Windows are small matrices, on which BLAS threads only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    run_program("edge-convert", "Make and score models for edge-agent.", __name__, COMMANDS)
