"""Tells a file's format by its first bytes, and turns any failure to read it into one line."""

import importlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from edge_agent.errors import UserError, needs_extra
from edge_agent.recordings.recording import MAX_CHANNELS, Recording, UnreadableError, check_start
from edge_agent.recordings.text.containers import EMPTY, text_files

_SIGNATURES = (
    (rb"TDSm", "tdms", "open_tdms"),
    (rb"\x93NUMPY", "npy", "open_npy"),
    (rb"PK\x03\x04.{26}[^\0]{1,200}?\.npy", "npy", "open_npz"),
    (rb"MATLAB 7\.3", "matlab", "open_mat73"),
    (rb"MATLAB \d", "matlab", "open_mat"),
    (rb"(RIFF|RF64|RIFX).{4}WAVE", "wav", "open_wav"),
    (rb"[\d \0]{6}[DRQM][ \0][\w ]{12}[\0-\x08\xb2-\xff]|MS\x03", "miniseed", "open_miniseed"),
    (rb"\s*-1 *\r?\n {3,5}\d{1,4}b?( [^\n]*)?\r?\n *[^-\d\s]", "uff", "open_uff"),
    (rb"MULTI_STREAM_FILE", "dewesoft", "open_dewesoft"),
)
_SUFFIXES = {
    **dict.fromkeys((".uff", ".unv", ".uf"), ("uff", "open_uff")),
    **dict.fromkeys((".dxd", ".dxz", ".d7d", ".d7z"), ("dewesoft", "open_dewesoft")),
    **dict.fromkeys((".mseed", ".miniseed"), ("miniseed", "open_miniseed")),
    ".mat": ("matlab", "open_mat"),
    ".npz": ("npy", "open_npz"),
}
_DECLINED = {
    b"TDSh": "is a TDMS index, which holds no samples; give the .tdms file beside it",
    b"\x89HDF": "is HDF5 or NetCDF, which has no fixed layout for recordings; export it as CSV",
    b"\xd0\xcf\x11\xe0": "is an Office file; save it as CSV",
}


@contextmanager
def blamed(name: str | Path) -> Iterator[None]:
    """Whatever goes wrong inside is a ``UserError`` that names the file."""
    try:
        yield
    except UserError:
        raise
    except UnreadableError as error:
        raise UserError(f"{name}: {error}") from error
    except FileNotFoundError as error:
        raise UserError(f"{name}: no such file; check the path") from error
    except Exception as error:
        # Each format's library has its own ways to fail on damaged bytes.
        detail = getattr(error, "strerror", None) or str(error) or type(error).__name__
        detail = " ".join(detail.split())[:200]
        raise UserError(f"{name}: cannot be read ({detail}); it may be damaged or cut") from error


def open_recordings(
    path: Path, hint_hz: float | None, report: Callable[[str], None]
) -> list[Recording]:
    """What a file holds: one recording, or one for each member of a zip file.

    ``hint_hz`` settles what the file leaves in doubt. ``report`` gets a line for each bad member.
    """
    with blamed(path):
        if path.is_dir():
            raise UnreadableError(f"is a folder; give the files in it, as in {path / '*.csv'}")
        with path.open("rb") as file:
            head = file.read(512)
        if not head:
            raise UnreadableError(EMPTY)
        if head[:4] in _DECLINED:
            raise UnreadableError(_DECLINED[head[:4]])
        found = (names for mark, *names in _SIGNATURES if re.match(mark, head, re.DOTALL))
        if reader := next(found, _SUFFIXES.get(path.suffix.lower())):
            with needs_extra("formats", f"{path}: reading it"):
                module = importlib.import_module(f"edge_agent.recordings.{reader[0]}")
            return [_checked(getattr(module, reader[1])(path, hint_hz))]
        members = text_files(path)
    from edge_agent.recordings.text.reader import open_text

    recordings, errors = [], []
    for member in members:
        try:
            with blamed(member.name):
                recordings.append(_checked(open_text(member, hint_hz)))
        except UserError as error:
            errors.append(error)
    if not recordings:
        raise errors[0]
    for each in errors:
        report(str(each))
    return recordings


def _checked(recording: Recording) -> Recording:
    """Refuse a recording without samples or a possible start, and give each track its own name."""
    if all(track.length == 0 for track in recording.tracks):
        raise UnreadableError("holds no samples")
    if len(recording.tracks) > MAX_CHANNELS:
        raise UnreadableError(f"has {len(recording.tracks)} channels; the limit is {MAX_CHANNELS}")
    if recording.epoch_s is not None:
        check_start(recording.epoch_s + recording.tracks[0].start_s)
    shared = Counter(track.name.casefold() for track in recording.tracks)
    seen: Counter[str] = Counter()
    tracks = []
    for track in recording.tracks:
        name = (shared[track.name.casefold()] > 1 and track.alias) or track.name
        seen[name.casefold()] += 1
        count = seen[name.casefold()]
        tracks.append(replace(track, name=name if count == 1 else f"{name} #{count}"))
    return replace(recording, tracks=tuple(tracks))
