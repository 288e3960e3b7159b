"""What ``edge-agent`` and ``edge-convert`` share: lazy commands, and errors as one line.

A command is a module with a Typer ``app``. It imports only typer and ``options`` at the top, and
the rest inside its function, which is what keeps ``--help`` fast.
"""

import importlib
import os
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from edge_agent import __version__
from edge_agent.errors import UserError, printable


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


def run_program(name: str, summary: str, package: str, commands: Sequence[str]) -> None:
    """Run the command line whose ``commands`` are modules of ``package``."""

    class LazyGroup(TyperGroup):
        def list_commands(self, ctx: Any) -> list[str]:
            return list(commands)

        def get_command(self, ctx: Any, cmd_name: str) -> Any:
            if cmd_name not in commands:
                return None
            app = importlib.import_module(f"{package}.{cmd_name}").app
            app.rich_markup_mode = None
            command = typer.main.get_command(app)
            command.name = cmd_name
            return command

    app = typer.Typer(
        cls=LazyGroup,
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )

    @app.callback()
    def _root(
        version: Annotated[
            bool, typer.Option("--version", callback=_print_version, help="Print the version.")
        ] = False,
    ) -> None:
        pass

    try:
        app(prog_name=name)
    except (UserError, OSError) as error:
        text = str(error)
        if isinstance(error, OSError) and error.filename:
            text = f"{os.fsdecode(error.filename)}: {error.strerror}"
        sys.exit(f"error: {printable(' '.join(text.split()))}")
