"""The bundle: one zip file with an int8 model and all that is needed to use it."""

import hashlib
import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from edge_agent.errors import UserError
from edge_agent.files import refuse_foreign, replacing
from edge_agent.inference.description import FORMAT_VERSION, Description
from edge_agent.signals import Layout, WindowSpec

MAX_BYTES = 256_000_000
MAX_JSON_BYTES = 8_000_000
MAX_MEMBERS = 64

_JSON = "bundle.json"
_MODEL = "model.tflite"
_EDGETPU = "model_edgetpu.tflite"

Arrays = Mapping[str, NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Bundle:
    """A model with its description. ``dataclasses.replace`` makes a changed copy."""

    description: Description
    model: bytes = field(repr=False)
    arrays: Arrays = field(repr=False)
    """Input statistics, the gate's parameters and the test vectors."""
    edgetpu_model: bytes | None = field(default=None, repr=False)
    """The same model, compiled for the Edge TPU."""
    name: str = "the bundle"
    """The file's name, for messages."""

    @property
    def spec(self) -> WindowSpec:
        return self.description.spec

    @cached_property
    def id(self) -> str:
        """Tells models apart. Adding an Edge TPU model does not change it."""
        digest = hashlib.sha256(self.model)
        digest.update(self.description.model_dump_json(exclude={"checksums"}).encode())
        return digest.hexdigest()[:12]

    def check_fit(self, layout: Layout, *, allow_simulated: bool = False) -> None:
        """Raise a ``UserError`` with the reason unless this source is what the model knows."""
        if reason := self._misfit(layout, allow_simulated):
            raise UserError(f"{self.name} does not fit the source: {reason}")

    def _misfit(self, layout: Layout, allow_simulated: bool) -> str | None:
        spec = self.spec
        if self.description.origin.simulated and not (layout.simulated or allow_simulated):
            return (
                "it was trained on simulated data and the source is live; train on measurements, "
                "or set classifier.allow_simulated_model if this is meant"
            )
        for kind, needed, offered in (
            ("channel", spec.channels, layout.names),
            ("thermometer", spec.slow, layout.temperatures),
        ):
            if missing := [name for name in needed if name not in offered]:
                return (
                    f"it needs the {kind} {', '.join(map(repr, missing))} and the source has "
                    f"{', '.join(map(repr, offered)) or 'none'}; use the names it was trained on"
                )
        units = {channel.name: channel.unit for channel in layout.channels}
        for sensor in self.description.channels:
            if sensor.unit and units[sensor.name] and sensor.unit != units[sensor.name]:
                return (
                    f"it was trained on {sensor.name!r} in {sensor.unit} and the source gives "
                    f"{units[sensor.name]}; train on recordings from this source"
                )
        if layout.sample_rate_hz < spec.sample_rate_hz * 0.99:
            return (
                f"it needs a sample rate of at least {spec.sample_rate_hz:g} Hz and the source "
                f"gives {layout.sample_rate_hz:g} Hz; sample faster, or train at this rate"
            )
        return None


def check_replaceable(path: Path) -> None:
    # The description is a bundle's first member.
    refuse_foreign(path, "bundle", ".bundle", _JSON.encode())


def save_bundle(bundle: Bundle, path: Path) -> None:
    """Write it whole or not at all. The same bundle gives the same bytes."""
    members = {_MODEL: bundle.model}
    if bundle.edgetpu_model is not None:
        members[_EDGETPU] = bundle.edgetpu_model
    for name, array in bundle.arrays.items():
        buffer = io.BytesIO()
        np.save(buffer, array, allow_pickle=False)
        members[f"{name}.npy"] = buffer.getvalue()
    if sum(map(len, members.values())) > MAX_BYTES - MAX_JSON_BYTES:
        raise UserError(f"a bundle holds at most {MAX_BYTES // 10**6} MB; use a smaller model")
    checksums = {name: hashlib.sha256(data).hexdigest() for name, data in members.items()}
    description = bundle.description.model_copy(update={"checksums": checksums})
    members[_JSON] = description.model_dump_json(indent=1).encode()

    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, data in sorted(members.items()):
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o644 << 16
            archive.writestr(member, data, zipfile.ZIP_DEFLATED)


def load_bundle(path: Path | str) -> Bundle:
    """Read a bundle and verify its checksums. ``Model`` runs its test vectors."""
    path = Path(path)
    try:
        file = path.open("rb")
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}; give the path of a model bundle") from error
    try:
        with file, zipfile.ZipFile(file) as archive:
            return _read(archive, path)
    except ValidationError as error:
        first = error.errors()[0]
        raise damaged(path, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    except KeyError as error:
        raise damaged(path, f"a part is missing: {error.args[0]}") from error
    except (
        *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
        *(ValueError, TypeError, MemoryError),
    ) as error:
        raise damaged(path, str(error) or "it is cut short") from error


def damaged(name: Path | str, why: str) -> UserError:
    return UserError(
        f"{name} is damaged or is not a model bundle ({why}); "
        "copy it again, or make it again with edge-convert"
    )


def _read(archive: zipfile.ZipFile, path: Path) -> Bundle:
    members = archive.infolist()
    if (
        len(members) > MAX_MEMBERS
        or sum(member.file_size for member in members) > MAX_BYTES
        or archive.getinfo(_JSON).file_size > MAX_JSON_BYTES
    ):
        raise ValueError(
            f"the limits are {MAX_MEMBERS} members and {MAX_BYTES // 10**6} MB unpacked, "
            f"{MAX_JSON_BYTES // 10**6} MB of them JSON"
        )

    def unpack(name: str) -> bytes:
        member = archive.getinfo(name)
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name} is not packed with deflate")
        with archive.open(member) as stream:
            return stream.read(member.file_size)

    fields = json.loads(unpack(_JSON))
    if fields["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {fields['format_version']}, newer than this release "
            f"reads ({FORMAT_VERSION}); update edge-agent"
        )
    description = Description.model_validate(fields)
    contents = {}
    for name, checksum in description.checksums.items():
        contents[name] = unpack(name)
        if hashlib.sha256(contents[name]).hexdigest() != checksum:
            raise ValueError(f"the checksum of {name} does not match")
    arrays = {
        name.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
        for name, data in contents.items()
        if name.endswith(".npy")
    }
    return Bundle(description, contents[_MODEL], arrays, contents.get(_EDGETPU), path.name)
