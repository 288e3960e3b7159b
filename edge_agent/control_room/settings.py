"""The console's settings file."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from edge_agent.errors import UserError
from edge_agent.messages import Severity
from edge_agent.section import Section, SettingsPath
from edge_agent.settings import Settings
from edge_agent.settings.loading import MAX_BYTES, load_section
from edge_agent.settings.mqtt import MqttSettings

MAX_GATEWAYS = 5000
MAX_STEPS = 50


def _one_topic_level(text: str) -> str:
    if not (0 < len(text) <= 100 and text.isprintable()) or re.search("[/+#]", text):
        raise ValueError("use 1 to 100 printable characters, without /, + or #")
    return text


_TopicLevel = Annotated[str, AfterValidator(_one_topic_level)]
_OneOrMore = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
]


class StepSettings(Section):
    """One step of the chain of notifications."""

    to: _OneOrMore = Field(default=(), repr=False)
    """Apprise URLs."""
    to_file: SettingsPath | None = None
    """A file of Apprise URLs, one to a line, for those that hold secrets."""
    after_s: float = Field(default=0, ge=0)
    """The step is called if the alarm is still unacknowledged this long after it was heard."""
    severity: Severity = "warning"
    """The least severity that it is called for."""
    sites: _OneOrMore = ()
    """The sites that it is called for; by default all."""

    @model_validator(mode="after")
    def _calls_someone(self) -> Self:
        if not (self.to or self.to_file):
            raise ValueError("a step needs `to` or `to_file`; add one")
        return self


class HeartbeatSettings(Section):
    """An outside address that expects to hear from the console, and raises the alarm if not."""

    url: str | None = Field(default=None, repr=False)
    url_file: SettingsPath | None = None
    every_s: float = Field(default=60, gt=0, le=86400)

    @model_validator(mode="after")
    def _one_address(self) -> Self:
        if (self.url is None) == (self.url_file is None):
            raise ValueError("give either `url` or `url_file`")
        return self


class NotifySettings(Section):
    """The ``notify`` section."""

    steps: tuple[StepSettings, ...] = Field(default=(), max_length=MAX_STEPS)
    offline_after_s: float = Field(default=600, gt=0)
    """A gateway that is offline or stale for this long is an alarm, and so is a lost broker."""
    simulated: bool = False
    """Whether simulated gateways call anyone."""
    console_url: str | None = None
    """Where those who are called reach the console; by default the address that it serves."""
    heartbeat: HeartbeatSettings | None = None

    @field_validator("console_url")
    @classmethod
    def _a_web_address(cls, url: str | None) -> str | None:
        if url is not None and not re.fullmatch(r"https?://[^\s?#@]+", url):
            raise ValueError("write it like https://console.example.org:8443/")
        return url and f"{url.rstrip('/')}/"


class OpcUaSettings(Section):
    """The ``opcua`` section."""

    host: str = "127.0.0.1"
    port: int = Field(default=4840, ge=1, le=65535)
    secure: bool = False
    """Demand encryption and a login on loopback too. Any other address always does."""
    cert_file: SettingsPath | None = None
    """The server's certificate; by default one that the console makes in its data folder."""
    key_file: SettingsPath | None = None

    @model_validator(mode="after")
    def _a_pair(self) -> Self:
        if (self.cert_file is None) != (self.key_file is None):
            raise ValueError("give both cert_file and key_file, or neither")
        return self


class SparkplugSettings(Section):
    """The ``sparkplug`` section."""

    group: _TopicLevel
    node: _TopicLevel = "console"
    primary_host: _TopicLevel | None = None
    """The host application that must be online before anything is published."""
    mqtt: MqttSettings | None = None
    """The SCADA system's broker; by default the gateways' broker."""


class OutputSettings(Section):
    """What the console watches for, and where it passes the fleet view on."""

    gateways: _OneOrMore = Field(default=(), max_length=MAX_GATEWAYS)
    """Gateways that are missed even if they were never heard, as ``shm/SITE/GATEWAY``."""
    notify: NotifySettings = Field(default_factory=NotifySettings)
    opcua: OpcUaSettings | None = None
    sparkplug: SparkplugSettings | None = None


class ConsoleSettings(OutputSettings):
    """The whole file. A gateway's file will do, for its ``mqtt`` section."""

    mqtt: MqttSettings = Field(default_factory=MqttSettings)

    @model_validator(mode="before")
    @classmethod
    def _without_a_gateways_keys(cls, keys: dict[str, Any]) -> dict[str, Any]:
        ignored = Settings.model_fields.keys() - cls.model_fields.keys()
        kept = {key: value for key, value in keys.items() if key not in ignored}
        if kept != keys and isinstance(kept.get("mqtt"), dict):
            # Under the gateway's client id, the console would evict it from the broker.
            kept["mqtt"] = kept["mqtt"] | {"client_id": None}
        return kept


def secret_lines(path: Path, setting: str) -> list[str]:
    """The addresses in a file, one to a line. Lines that begin with # are comments."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = [line.strip() for line in file.read(MAX_BYTES).splitlines()]
    except OSError as error:
        # Not the path: someone may have typed the secret itself in its place.
        raise UserError(f"{setting}: cannot read the file: {error.strerror}") from None
    except UnicodeError:
        raise UserError(f"{setting}: the file is not text; save it as UTF-8") from None
    if found := [line for line in lines if line and not line.startswith("#")]:
        return found
    raise UserError(f"{setting}: the file holds no address; write one to a line")


def load_console_settings(config: Path | None, broker: str | None = None) -> ConsoleSettings:
    """The settings in ``config``, with ``HOST[:PORT]`` in place of the broker's address."""
    settings = load_section(ConsoleSettings, config) if config else ConsoleSettings()
    if broker is None:
        return settings
    has_port = broker.count(":") == 1 or "]:" in broker
    host, _, port = broker.rpartition(":") if has_port else (broker, "", None)
    try:
        mqtt = MqttSettings(**settings.mqtt.model_dump() | {"host": host.strip("[]"), "port": port})
    except ValidationError:
        raise UserError("--broker: write it as HOST or HOST:PORT, such as localhost:1883") from None
    return settings.model_copy(update={"mqtt": mqtt})
