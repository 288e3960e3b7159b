"""``edge-agent status``."""

import typer

from edge_agent.cli.options import DEFAULT_CONFIG, Config, Json

app = typer.Typer(add_completion=False)

NOT_RUNNING = 3
"""The exit status, as for ``systemctl status``."""


@app.command()
def status(config: Config = DEFAULT_CONFIG, as_json: Json = False) -> None:
    """Show the condition, alarms, backlog and link. Exits 3 if the service is not running."""
    import json

    from edge_agent.service.overview import overview, status_text
    from edge_agent.store.folder import state_folder

    view = overview(state_folder(config))
    print(json.dumps(view) if as_json else status_text(view))
    if not view["running"]:
        raise typer.Exit(NOT_RUNNING)
