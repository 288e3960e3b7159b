"""Settings of the replay source."""

from typing import Literal

from pydantic import Field

from edge_agent.settings.base import Section, SettingsPath


class ReplaySettings(Section):
    """Recordings played as if they were being measured."""

    type: Literal["replay"]
    files: list[SettingsPath] = Field(min_length=1)
    speed: float = Field(default=1, ge=0)
    sample_rate_hz: float | None = Field(default=None, gt=0)
    channels: tuple[str, ...] | None = None
    temperatures: tuple[str, ...] | None = None
