"""Runs the command line as ``python -m edge_convert``."""

from edge_convert.cli import main

if __name__ == "__main__":
    main()
