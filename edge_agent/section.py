"""What all sections of the settings share."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo


class Section(BaseModel):
    """Frozen settings that refuse unknown keys."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
        defer_build=True,
    )


def _beside_settings(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    if "\0" in str(path):
        raise ValueError("a path cannot hold a NUL")
    if "-----BEGIN" in str(path):
        # Messages name the paths that cannot be read, and this may be a private key.
        raise ValueError("save this text as a file, and give its path")
    return folder / os.path.expanduser(path)  # noqa: PTH111 - Path's own raises for an unknown user


SettingsPath = Annotated[Path, AfterValidator(_beside_settings)]
"""A path that is relative to the settings file."""
