"""Where a gateway's state lives, and the lock that gives it one owner.

``edge-agent status`` starts here, so this module imports nothing heavy.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml

from edge_agent.errors import UserError

SYSTEM_FOLDER = Path("/var/lib/edge-agent")
_NOT_LIVE = ("", "replay", "simulator")


def folder_for(state_dir: Path | None, *, live: bool, config: Path | None = None) -> Path:
    """The folder of one gateway. Simulated and replayed data get their own inside it."""
    if state_dir is None:
        if from_systemd := os.environ.get("STATE_DIRECTORY"):
            state_dir = Path(from_systemd.split(":")[0])
        elif config is None or config.absolute().is_relative_to("/etc"):
            state_dir = SYSTEM_FOLDER
        else:
            state_dir = config.absolute().with_suffix(".state")
    return state_dir if live else state_dir / "simulated"


def state_folder(config: Path) -> Path:
    """The folder that ``edge-agent run -c config`` uses.

    Reads only the keys that decide it, so a running service is found even after a bad edit.
    """
    try:
        with config.open("rb") as file:
            document = yaml.safe_load(file.read(1_000_000))
        if (state_dir := document.get("state_dir")) is not None:
            state_dir = config.absolute().parent / Path(state_dir).expanduser()
        source = document.get("source") or {}
        first = source[0] if isinstance(source, list) else source
        live = first.get("type", "").lower() not in _NOT_LIVE and first.get("live") is not False
    except (OSError, yaml.YAMLError, AttributeError, RuntimeError, TypeError, ValueError):
        # The full loader is slow to import, but says what is wrong and where.
        from edge_agent.settings import load_settings

        settings = load_settings(config)
        return folder_for(settings.state_dir, live=settings.live, config=config)
    return folder_for(state_dir, live=live, config=config)


@contextmanager
def owning(folder: Path) -> Iterator[None]:
    """Make the folder and hold it against a second agent. The kernel frees it if this one dies."""
    try:
        folder.mkdir(mode=0o750, parents=True, exist_ok=True)
        # Locking the folder itself works on a disk that is full or has turned read-only.
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise UserError(
            f"{folder}: cannot keep state there: {error.strerror}; "
            "set state_dir to a folder that this user may write"
        ) from None
    try:
        if not os.access(folder, os.W_OK) and not os.statvfs(folder).f_flag & os.ST_RDONLY:
            raise UserError(f"{folder}: not writable; run as its owner, or set another state_dir")
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(
                f"{folder}: another edge-agent is already running on this folder; "
                "stop it, or give this one its own state_dir"
            ) from None
        with suppress(OSError):
            for half_written in (*folder.glob(".*.part"), *folder.glob("evidence/.*.part")):
                half_written.unlink()
        yield
    finally:
        os.close(descriptor)
