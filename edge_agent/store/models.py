"""Which model a gateway runs, ran before and tries in shadow, with a copy of each."""

import hashlib
import shutil
from pathlib import Path
from typing import BinaryIO

import structlog
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from edge_agent.errors import UserError
from edge_agent.files import replacing
from edge_agent.inference.bundle import MAX_BYTES

log = structlog.get_logger()

FORMAT = 1
_RECORD = "models.json"


class Copy(BaseModel):
    """A bundle in the state folder."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    sha256: str = Field(pattern="^[0-9a-f]{64}$")
    name: str = Field(pattern="^[^/]+$")


class Choice(BaseModel):
    """The record, which is replaced whole: a power cut leaves the old choice or the new."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    format: int = FORMAT
    configured: str | None = None
    """The hash of the settings' model. Once that changes, the settings overrule a switch."""
    active: Copy | None = None
    previous: Copy | None = None
    shadow: Copy | None = None

    def switched(self, model: Copy | None) -> "Choice":
        same = model and self.active and model.sha256 == self.active.sha256
        shadow = self.shadow if self.shadow and model != self.shadow else None
        previous = self.previous if same else self.active or self.previous
        return self.model_copy(update={"active": model, "previous": previous, "shadow": shadow})


class ModelShelf:
    """The folder ``models`` in a state folder."""

    def __init__(self, state_folder: Path) -> None:
        self._folder = state_folder / "models"
        self.damaged = False
        """Whether the record has been found unreadable, and the switches in it lost."""

    def path(self, model: Copy) -> Path:
        return self._folder / model.sha256[:16] / model.name

    def recorded(self) -> Choice:
        path = self._folder / _RECORD
        try:
            choice = Choice.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return Choice()
        except PermissionError:
            raise
        except (ValidationError, OSError):
            log.error("the record of model switches is damaged; the settings' model is used")
            self.damaged = True
            return Choice()
        if choice.format > FORMAT:
            raise UserError(f"{path}: written by a newer edge-agent; upgrade edge-agent")
        return choice

    def take_in(self, file: BinaryIO, name: str) -> Copy:
        """Copy a bundle in. The next ``record`` removes it unless it is chosen."""
        if file.seek(0, 2) > MAX_BYTES:
            raise UserError(f"{name} is over {MAX_BYTES // 10**6} MB, so not a model bundle")
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256")  # type: ignore[call-overload]
        model = Copy(sha256=digest.hexdigest(), name=name)
        file.seek(0)
        with replacing(self.path(model)) as copy:
            shutil.copyfileobj(file, copy)
        return model

    def record(self, choice: Choice) -> None:
        if choice != self.recorded():
            with replacing(self._folder / _RECORD) as file:
                file.write(choice.model_dump_json(indent=2).encode())
        self.tidy()

    def tidy(self) -> None:
        """Remove the copies that the record does not name."""
        choice = self.recorded()
        kept = {self.path(each) for each in (choice.active, choice.previous, choice.shadow) if each}
        for folder in self._folder.glob("*/"):
            for path in set(folder.iterdir()) - kept:
                path.unlink()
            if not any(folder.iterdir()):
                folder.rmdir()
