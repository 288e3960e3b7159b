"""A gateway's settings: one typed section to a module, read and checked once."""

from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    ImportString,
    InstanceOf,
    PlainSerializer,
    TypeAdapter,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from edge_agent.detectors.baseline.settings import ModeSettings
from edge_agent.detectors.classifier.settings import ClassifierSettings
from edge_agent.detectors.impact.settings import ImpactSettings
from edge_agent.detectors.limits.settings import LimitSettings
from edge_agent.detectors.movement.settings import MovementSettings
from edge_agent.errors import UserError
from edge_agent.inference.settings import AcceleratorSettings
from edge_agent.quality.settings import SensorSettings
from edge_agent.quantities import QUANTITIES, Quantity
from edge_agent.section import Section, SettingsPath
from edge_agent.settings.alarms import AlarmSettings
from edge_agent.settings.extensions import CustomDetectorSettings, CustomSourceSettings
from edge_agent.settings.folder import FolderSettings
from edge_agent.settings.hardware import HardwareSettings
from edge_agent.settings.mqtt import MqttSettings
from edge_agent.settings.replay import ReplaySettings
from edge_agent.settings.simulator import SimulatorSettings
from edge_agent.settings.storage import StorageSettings
from edge_agent.structure import StructureSettings

MAX_SOURCES, MAX_LIMITS = 32, 4096

Name = Annotated[str, Field(min_length=1, max_length=100)]
SourceSettings = Annotated[
    HardwareSettings | FolderSettings | ReplaySettings | SimulatorSettings | CustomSourceSettings,
    Field(discriminator="type"),
]
_Quantity = Annotated[ImportString[InstanceOf[Quantity]], PlainSerializer(attrgetter("name"))]
_Sources = Annotated[tuple[SourceSettings, ...], Field(min_length=1, max_length=MAX_SOURCES)]


def _is_live(source: SourceSettings) -> bool:
    if isinstance(source, CustomSourceSettings):
        return source.live
    return not isinstance(source, ReplaySettings | SimulatorSettings)


class Settings(Section):
    """The whole file. config.example.yaml explains each key."""

    site: Name
    gateway: Name
    state_dir: SettingsPath | None = None
    source: SourceSettings | _Sources | None = None
    model: SettingsPath | None = None
    baseline: SettingsPath | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    mqtt: MqttSettings = Field(default_factory=MqttSettings)
    structure: StructureSettings = Field(default_factory=StructureSettings)
    classifier: ClassifierSettings = Field(default_factory=ClassifierSettings)
    accelerator: AcceleratorSettings = Field(default_factory=AcceleratorSettings)
    modes: ModeSettings = Field(default_factory=ModeSettings)
    sensors: SensorSettings = Field(default_factory=SensorSettings)
    impact: ImpactSettings = Field(default_factory=ImpactSettings)
    limits: tuple[LimitSettings, ...] = Field(default=(), max_length=MAX_LIMITS)
    movement: MovementSettings = Field(default_factory=MovementSettings)
    alarms: AlarmSettings = Field(default_factory=AlarmSettings)
    storage: StorageSettings = Field(default_factory=StorageSettings)
    detectors: tuple[CustomDetectorSettings, ...] = ()
    quantities: tuple[_Quantity, ...] = ()

    @field_validator("source", mode="wrap")
    @classmethod
    def _one_or_several(
        cls, given: object, union: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> object:
        """The union itself would report a mistake once for each of the two forms."""
        form: Any = _Sources if isinstance(given, list | tuple) else SourceSettings
        return (
            None
            if given is None
            else TypeAdapter(form).validate_python(given, context=info.context)
        )

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if len(set(map(_is_live, self.sources))) > 1:
            raise ValueError("source: a replay or a simulator cannot run beside live sensors")
        channels = [limit.channel for limit in self.limits]
        if len(set(channels)) < len(channels):
            twice = next(name for name in channels if channels.count(name) > 1)
            raise ValueError(f"limits: '{twice}' has two entries; put its limits in one")
        return self

    @property
    def sources(self) -> tuple[SourceSettings, ...]:
        if isinstance(self.source, tuple):
            return self.source
        return () if self.source is None else (self.source,)

    @property
    def live(self) -> bool:
        return any(map(_is_live, self.sources))

    @property
    def all_quantities(self) -> tuple[Quantity, ...]:
        """An extension's come first, so that it may claim a unit."""
        return (*self.quantities, *QUANTITIES)

    @property
    def topic_root(self) -> str:
        return self.mqtt.topic_root or ("shm" if self.live else "shm-sim")


def load_settings(path: Path) -> Settings:
    """Read a YAML file. Anything wrong is a ``UserError`` that names the key and the fix."""
    from edge_agent.settings.loading import load_section

    settings = load_section(Settings, path)
    try:
        settings.modes.refuse_unused(has_baseline=settings.baseline is not None)
    except ValueError as error:
        raise UserError(f"{path}: {error}") from None
    return settings
