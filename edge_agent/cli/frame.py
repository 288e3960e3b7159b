"""What ``edge-agent`` and ``edge-convert`` share: lazy commands, and errors as one line.

A command is a module with a Typer ``app``. It imports only typer and ``options`` at the top, and
the rest inside its function, which is what keeps ``--help`` fast.
"""

import atexit
import gc
import importlib
import os
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from edge_agent import __version__
from edge_agent.errors import UserError, printable

_USUAL_THRESHOLDS = gc.get_threshold()


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


def _start_and_end_quickly() -> None:
    """Most of a short command's time goes into its imports."""
    # They make many objects that stay, so a search for garbage finds none.
    gc.set_threshold(50_000, 3, 3)
    # Nor need Python take them apart at the end, once the command's own have been freed.
    atexit.register(_freeze)
    # The matrices are small and the programs run their own threads, so BLAS threads only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Pydantic would read the entry points of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "true")


def _freeze() -> None:
    """What is alive now stays for good, and no later search for garbage looks at it."""
    gc.collect()
    gc.freeze()


def settle() -> None:
    """A command that runs for years calls this once it is loaded."""
    # Looking through all the imports in every full collection would delay an alarm.
    _freeze()
    gc.set_threshold(*_USUAL_THRESHOLDS)
    # What it builds next is still in use at the end, and must then be freed in the usual way.
    atexit.unregister(_freeze)


def run_program(name: str, summary: str, package: str, commands: Sequence[str]) -> None:
    """Run the command line whose ``commands`` are modules of ``package``."""
    _start_and_end_quickly()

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
