"""Evidence files: what decided an alarm, as one zip of JSON and NumPy arrays."""

import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from edge_agent.detectors.contract import Finding
from edge_agent.detectors.table import KINDS
from edge_agent.errors import UserError
from edge_agent.files import replacing
from edge_agent.messages import Alarm, Published, Waveform
from edge_agent.pipeline.timeline import join
from edge_agent.pipeline.trail import Evidence
from edge_agent.settings import Settings
from edge_agent.signals import (
    Block,
    Channel,
    Floats,
    Layout,
    Readings,
    Samples,
    Window,
    thermometers,
)

FORMAT_VERSION = 2
MAX_UNPACKED_BYTES = 100_000_000

_JSON = "evidence.json"
_DECIDING_SECTIONS = {"site", "gateway", "structure", "sensors", "alarms"} | {
    kind.section for kind in KINDS if kind.section
}
_PREVIEW_VALUES = 250_000
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    TypeError,
    ValueError,
    MemoryError,
    RecursionError,
)


class _Version(Published):
    format_version: int = FORMAT_VERSION


class _StoredWindow(Published):
    sample_rate_hz: float = Field(gt=0)
    usable: list[bool]
    readings: list[float | None]
    time_s: float
    elapsed_s: float


class _StoredBlock(Published):
    sample_rate_hz: float = Field(gt=0)
    time_s: float
    gap_s: float | None
    counts: list[int]
    """How many of the block's readings belong to each slow channel."""


class _Contents(_Version):
    alarm: Alarm
    detector: str
    layout: Layout
    channels: list[Channel]
    """The rows of the arrays."""
    hashes: dict[str, str]
    settings: dict[str, Any]
    state_before: dict[str, Any]
    windows: list[_StoredWindow]
    blocks: list[_StoredBlock]
    history: list[dict[str, Any]]


@dataclass(frozen=True)
class StoredEvidence:
    """An evidence file as read back. Its feature history is for people, and stays in the JSON."""

    evidence: Evidence
    hashes: dict[str, str]
    settings: Settings
    """The gateway's names and the sections that bear on a finding; the rest are defaults."""

    def preview(self) -> Waveform | None:
        """The end of the deciding input."""
        evidence = self.evidence
        if evidence.windows:
            last = evidence.windows[-1]
            block = Block(last.samples, last.sample_rate_hz, last.time_s - last.duration_s)
        elif evidence.blocks:
            breaks = [i for i, each in enumerate(evidence.blocks) if each.gap_s is not None]
            block = join(list(evidence.blocks[max(breaks, default=0) :]))
        else:
            return None
        channels = evidence.channels
        if evidence.blocks and evidence.alarm.channel in evidence.layout.slow_names:
            row = evidence.layout.slow_names.index(evidence.alarm.channel)
            if block.readings and len(block.readings[row].values) > 1:
                block, channels = _evenly(block, block.readings[row]), (evidence.layout.slow[row],)
        rows, length = block.samples.shape
        if not rows:
            return None
        # An impact is at the start of its waveform, where anything else is at the end.
        if evidence.alarm.type != "impact":
            block = block.part(max(0, length - _PREVIEW_VALUES // rows), length)
        return Waveform.of(block, channels)


def _evenly(block: Block, readings: Readings) -> Block:
    """A slow channel's readings as evenly spaced samples."""
    offsets_s = readings.offsets_s
    even_s, step_s = np.linspace(offsets_s[0], offsets_s[-1], len(offsets_s), retstep=True)
    samples = np.interp(even_s, offsets_s, readings.values).astype(np.float32)
    return Block(samples[None], 1 / float(step_s), block.time_s + float(offsets_s[0]))


def _feature_row(time_s: float, finding: Finding) -> dict[str, Any]:
    kept = (
        "condition",
        "standing",
        "declined",
        "temperature_c",
        "probabilities",
        "scores",
        "modes",
    )
    return {"time_s": time_s} | {name: getattr(finding, name) for name in kept}


def write_evidence(
    path: Path, evidence: Evidence, settings: Settings, hashes: Mapping[str, str]
) -> None:
    contents = _Contents(
        alarm=evidence.alarm,
        detector=evidence.detector,
        layout=evidence.layout,
        channels=list(evidence.channels),
        hashes=dict(hashes),
        settings=settings.model_dump(mode="json", include=_DECIDING_SECTIONS),
        state_before=evidence.state_before,
        windows=[
            _StoredWindow(
                sample_rate_hz=window.sample_rate_hz,
                usable=window.usable.tolist(),
                readings=window.readings.tolist(),
                time_s=window.time_s,
                elapsed_s=window.elapsed_s,
            )
            for window in evidence.windows
        ],
        blocks=[
            _StoredBlock(
                sample_rate_hz=block.sample_rate_hz,
                time_s=block.time_s,
                gap_s=block.gap_s,
                counts=[len(each.values) for each in block.readings],
            )
            for block in evidence.blocks
        ],
        history=[_feature_row(*each) for each in evidence.history],
    )
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_JSON, contents.model_dump_json(), zipfile.ZIP_DEFLATED)
        for name, array in _arrays(evidence):
            with archive.open(name, "w") as member:
                np.save(member, array, allow_pickle=False)


def _arrays(evidence: Evidence) -> Iterator[tuple[str, Samples | Floats]]:
    for index, window in enumerate(evidence.windows):
        yield f"{index}.npy", window.samples
    for index, block in enumerate(evidence.blocks):
        yield f"{index}.npy", block.samples
        if block.readings:
            pairs = [np.array([each.offsets_s, each.values], float) for each in block.readings]
            yield f"readings-{index}.npy", np.hstack(pairs)


def is_evidence(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return _JSON in archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return False


def read_evidence(path: Path) -> StoredEvidence:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise ValueError("it is too large")
            fields = json.loads(archive.read(_JSON))
            version = _Version.model_validate(fields).format_version
            if version > FORMAT_VERSION:
                raise UserError(f"{path} was written by a newer release; update edge-agent")
            arrays = {
                name: np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
                for name in archive.namelist()
                if name.endswith(".npy")
            }
        if version == 1:
            _upgrade_version_1(fields, arrays)
        return _stored(_Contents.model_validate(fields), arrays)
    except _DAMAGE as error:
        raise UserError(f"{path} is a damaged evidence file; copy it again") from error


def _upgrade_version_1(fields: dict[str, Any], arrays: dict[str, Floats]) -> None:
    """There, thermometers were the only slow channels, and their readings stood in the JSON."""
    fields["layout"]["slow"] = thermometers(*fields["layout"].pop("temperatures"))
    for window in fields["windows"]:
        window["readings"] = window.pop("temperatures_c")
    for index, block in enumerate(fields["blocks"]):
        pairs = [np.array(each, float) for each in block.pop("temperatures")]
        block["counts"] = [each.shape[1] for each in pairs]
        if pairs:
            arrays[f"readings-{index}.npy"] = np.hstack(pairs)


def _stored(contents: _Contents, arrays: Mapping[str, Floats]) -> StoredEvidence:
    def samples(index: int) -> Samples:
        array = np.asarray(arrays[f"{index}.npy"], np.float32)
        return array.reshape(len(contents.channels), array.shape[-1])

    def readings(index: int, counts: list[int]) -> tuple[Readings, ...]:
        if not counts:
            return ()
        pairs = np.split(arrays[f"readings-{index}.npy"], np.cumsum(counts)[:-1], axis=1)
        return tuple(Readings(*each) for each in pairs)

    windows = tuple(
        Window(
            samples(index),
            each.sample_rate_hz,
            np.array(each.usable, bool),
            np.array(each.readings, float),
            each.time_s,
            each.elapsed_s,
        )
        for index, each in enumerate(contents.windows)
    )
    blocks = tuple(
        Block(samples(i), each.sample_rate_hz, each.time_s, each.gap_s, readings(i, each.counts))
        for i, each in enumerate(contents.blocks)
    )
    evidence = Evidence(
        contents.alarm,
        contents.detector,
        contents.layout,
        tuple(contents.channels),
        contents.state_before,
        windows,
        blocks,
    )
    # Any other section could name code to import, and evidence holds data only.
    sections = {
        name: each for name, each in contents.settings.items() if name in _DECIDING_SECTIONS
    }
    return StoredEvidence(evidence, contents.hashes, Settings(**sections))


class EvidenceFolder:
    """A gateway's evidence, one file for each alarm episode, within ``max_bytes``."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self._folder = folder
        self._max_bytes = max_bytes

    def write(self, evidence: Evidence, settings: Settings, hashes: Mapping[str, str]) -> int:
        """Store it; returns how many files had to go to make room."""
        path = self._folder / f"{evidence.alarm.episode}.zip"
        write_evidence(path, evidence, settings, hashes)
        files = {each: each.stat() for each in self._folder.glob("*.zip")}
        excess = sum(stat.st_size for stat in files.values()) - self._max_bytes
        # A flapping sensor or a run of aftershocks must not push out the evidence of damage.
        worth = {"sensor": 0, "limit": 1, "impact": 1}
        dropped = 0
        for each in sorted(
            files, key=lambda f: (worth.get(f.name.split("-")[0], 2), files[f].st_mtime)
        ):
            if excess > 0:
                each.unlink()
                excess -= files[each].st_size
                dropped += 1
        return dropped

    def find(self, episode: str) -> Path:
        """An episode's file, or a ``UserError``."""
        path = self._folder / f"{episode}.zip"
        if not re.fullmatch(r"[\w-]{1,100}", episode, re.ASCII) or not path.is_file():
            raise UserError(f"no evidence is kept for the episode '{episode}'")
        return path
