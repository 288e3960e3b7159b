"""Decides which model the service runs, and builds its pipeline before anything is swapped."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import structlog

from edge_agent.detectors.table import file_hash
from edge_agent.errors import UserError
from edge_agent.service.assembly import Assembly, assemble
from edge_agent.settings import Settings
from edge_agent.sources.contract import Source
from edge_agent.store.models import Choice, Copy, ModelShelf

log = structlog.get_logger()

_BESIDE_THE_PIPELINE = {"mqtt", "storage", "log_level"}
_RECORD_LOST = (
    "The record of model switches was damaged, so the settings decide the model; check the disk, "
    "then switch again or reload"
)


@dataclass(frozen=True)
class Configuration:
    """A checked pipeline, and what it was built from."""

    settings: Settings
    choice: Choice
    assembly: Assembly
    trouble: str | None = None
    """Why this is not the model that was asked for."""

    @property
    def hashes(self) -> dict[str, str]:
        return self.assembly.table.hashes

    @property
    def model_name(self) -> str | None:
        return self.choice.active.name if self.choice.active else None

    @cached_property
    def live(self) -> bool:
        return is_live(self.settings, self.assembly.sources)

    @cached_property
    def recorded_source(self) -> int | None:
        """The source whose raw samples are kept, if any are: the first with sampled channels."""
        sampled = (i for i, each in enumerate(self.assembly.sources) if each.layout.channels)
        return next(sampled, None) if self.settings.storage.raw_mb else None

    @property
    def deciding(self) -> object:
        """All that the pipeline was built from."""
        files = {name: sha256 for name, sha256 in self.hashes.items() if name != "settings"}
        sections = self.settings.model_dump(exclude=_BESIDE_THE_PIPELINE)
        return sections, self.settings.mqtt.assessments, files, self.choice.shadow


def is_live(settings: Settings, sources: Sequence[Source]) -> bool:
    return not sources[0].layout.simulated if sources else settings.live


def _hash(path: Path | None) -> str | None:
    try:
        return file_hash(path) if path else None
    except OSError:
        # Loading it says what is wrong.
        return "0" * 64


class Configurator:
    """Makes configurations. One that fails is a ``UserError`` and has changed nothing."""

    def __init__(self, folder: Path) -> None:
        self._shelf = ModelShelf(folder)

    def at_start(self, settings: Settings, sources: Sequence[Source]) -> Configuration:
        """With nobody there to mend it, a live gateway falls back to a model that has worked."""
        recorded = self._shelf.recorded()
        wanted = self._following(settings, recorded)
        lost = _RECORD_LOST if self._shelf.damaged else None
        try:
            return replace(self._remembered(self._build(settings, wanted, sources)), trouble=lost)
        except UserError as error:
            fallbacks = [wanted.model_copy(update={"shadow": None})] if wanted.shadow else []
            if is_live(settings, sources):
                models = filter(None, (recorded.active, recorded.previous))
                fallbacks += [Choice(active=model) for model in models]
            for choice in fallbacks:
                try:
                    configuration = self._build(settings, choice, sources)
                except UserError:
                    continue
                log.error(
                    "a model cannot be used", reason=str(error), using=configuration.model_name
                )
                trouble = f"{error}. Going on with {configuration.model_name or 'no model'}"
                return replace(configuration, trouble=trouble)
            raise

    def model_in_force(self, settings: Settings) -> Path | None:
        """The bundle that a start would try: the settings' own, or the one switched to."""
        return self._model_path(settings, self._following(settings, self._shelf.recorded()))

    def reloaded(self, settings: Settings, sources: Sequence[Source | None]) -> Configuration:
        choice = self._following(settings, self._shelf.recorded())
        return self._remembered(self._build(settings, choice, sources))

    def changed(
        self, now: Configuration, action: str, file: BinaryIO | None, name: str
    ) -> Configuration:
        """After ``switch``, ``shadow`` or ``rollback``. Without a file, the shadow is meant."""
        shelf, choice = self._shelf, now.choice
        if now.trouble:
            choice = choice.model_copy(update={"configured": _hash(now.settings.model)})
        given = None
        try:
            given = shelf.take_in(file, name) if file else None
            configuration = self._build(
                now.settings, _after(choice, action, given), now.assembly.sources
            )
            try:
                shelf.record(configuration.choice)
            except OSError:
                configuration.assembly.table.close()
                raise
        except UserError as error:
            # The user knows the bundle by its own name, not by its copy's.
            reason = str(error).replace(str(shelf.path(given)), name) if given else error
            raise UserError(f"{reason}; nothing was changed") from None
        finally:
            shelf.tidy()
        return configuration

    def _following(self, settings: Settings, recorded: Choice) -> Choice:
        configured = _hash(settings.model)
        if configured == recorded.configured:
            return recorded
        model = None
        if settings.model and configured:
            model = Copy(sha256=configured, name=settings.model.name)
        return recorded.switched(model).model_copy(update={"configured": configured})

    def _model_path(self, settings: Settings, choice: Choice) -> Path | None:
        if choice.active is None:
            return None
        from_settings = choice.active.sha256 == choice.configured
        return settings.model if from_settings else self._shelf.path(choice.active)

    def _build(
        self, settings: Settings, choice: Choice, sources: Sequence[Source | None]
    ) -> Configuration:
        shadow = self._shelf.path(choice.shadow) if choice.shadow else None
        in_force = settings.model_copy(update={"model": self._model_path(settings, choice)})
        return Configuration(settings, choice, assemble(in_force, sources, shadow=shadow))

    def _remembered(self, configuration: Configuration) -> Configuration:
        """Keep a copy of the settings' model, to fall back or roll back to."""
        path, choice = configuration.settings.model, configuration.choice
        try:
            if path and choice.active and not self._shelf.path(choice.active).exists():
                with path.open("rb") as file:
                    self._shelf.take_in(file, choice.active.name)
            self._shelf.record(choice)
        except OSError as error:
            log.warning("cannot keep a copy of the model", reason=error.strerror)
        return configuration


def _after(choice: Choice, action: str, given: Copy | None) -> Choice:
    if action == "shadow":
        if not (given or choice.shadow):
            raise UserError("no model is in shadow")
        return choice.model_copy(update={"shadow": given})
    if action == "rollback":
        if choice.previous is None:
            raise UserError("there is no earlier model to roll back to")
        return choice.switched(choice.previous)
    if not (given or choice.shadow):
        raise UserError("no model is in shadow; name the bundle to switch to")
    return choice.switched(given or choice.shadow)
