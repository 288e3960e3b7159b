"""Tells a file's format by its first bytes, and turns any failure to read it into one line."""

import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edge_agent.errors import UserError, needs_extra
from edge_agent.recordings.dataset import (
    EMPTY,
    Dataset,
    Tell,
    UnreadableError,
    check_start,
    check_width,
)
from edge_agent.recordings.roles import described
from edge_agent.recordings.selection import Selection
from edge_agent.recordings.zones import in_zone

_SIGNATURES = {
    rb"TDSm": "tdms.open_tdms",
    rb"\x93NUMPY": "npy.open_npy",
    rb"PK\x03\x04.{26}[^\0]{1,200}?\.npy": "npy.open_npz",
    rb"MATLAB 7\.3": "hdf5.open_mat73",
    rb"MATLAB \d": "matlab.open_mat",
    rb"\x89HDF": "hdf5.open_hdf5",
    rb"PAR1": "parquet.open_parquet",
    rb"(RIFF|RF64|RIFX).{4}WAVE": "wav.open_wav",
    rb"[\d \0]{6}[DRQM][ \0][^\n]{12}[\0-\x08\xb2-\xff]|MS\x03": "miniseed.open_miniseed",
    rb"\d{6}V [0 ]\d\d": "miniseed.open_miniseed",
    rb"\s*-1 *\r?\n {3,5}\d{1,4}b?( [^\n]*)?\r?\n *[^-\d\s]": "uff.open_uff",
    rb"MULTI_STREAM_FILE": "dewesoft.open_dewesoft",
    rb"(Origin Time|Station Code) .*\nSampling Freq\(Hz\)": "strong_motion.open_knet",
    rb"([^\n\0]*\n){2,4}(NPTS *=[^\n]*DT *=|[^\n]*NPTS, DT)": "strong_motion.open_peer",
    rb"TIMESERIES \S+, \d+ samples|([^\0]*\n)?WID[12] ": "seismic.open_seismic",
    # Kinemetrics' mark, and the version number in the header of SAC in either byte order.
    rb"K[\0\x01]\x01|.{304}(\0\0\0[\x06\x07]|[\x06\x07]\0\0\0).*-12345": "seismic.open_seismic",
}
_DECLINED = {
    rb"TDSh": "a TDMS index, which holds no samples; give the .tdms file beside it",
    rb"(?i)(un)?corrected accelerogram|response and fourier": "CESMD or CSMIP strong-motion text",
    rb"(?i)[^\n\0]*\(format v01\.\d+ with": "COSMOS strong-motion text",
    rb"(?i)\d (uncorrected|corrected) accelerogram": "USGS SMC strong-motion text",
    rb"CDF[\x01\x02\x05]": "NetCDF",
    rb'"TOB[123]"': "a Campbell binary table; convert it to TOA5 with CardConvert",
    rb"MDF {5}|UnFinMF": "an ASAM MDF file",
    rb"\|CF,\d": "an imc FAMOS file",
    rb"SQLite format": "an SQLite database",
    rb"%PDF": "a PDF document",
    rb"7z\xbc\xaf|Rar!|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|.{257}ustar": "an archive; unpack it",
    rb'\s*(\[\s*)?\{\s*"|\s*\[\s*\[': "JSON",
    rb"(\xef\xbb\xbf)?\s*<(\?xml|!DOCTYPE|html)": "XML or a web page",
}
_SUFFIXES = {
    **dict.fromkeys((".uff", ".unv", ".uf"), "uff.open_uff"),
    **dict.fromkeys((".dxd", ".dxz", ".d7d", ".d7z"), "dewesoft.open_dewesoft"),
    **dict.fromkeys((".mseed", ".miniseed"), "miniseed.open_miniseed"),
    **dict.fromkeys((".sac", ".evt", ".gcf", ".seg2", ".sg2"), "seismic.open_seismic"),
    **dict.fromkeys((".h5", ".hdf5"), "hdf5.open_hdf5"),
    ".mat": "matlab.open_mat",
    ".npz": "npy.open_npz",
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
    except MemoryError as error:
        raise UserError(f"{name}: is too large for this computer's memory; split it") from error
    except Exception as error:
        # Each format's library has its own ways to fail on damaged bytes.
        detail = getattr(error, "strerror", None) or str(error) or type(error).__name__
        detail = " ".join(detail.split())[:200]
        raise UserError(f"{name}: cannot be read ({detail}); it may be damaged or cut") from error


def format_of(head: bytes) -> str | None:
    """The module and function that read a file which begins so. Declines what is only known."""
    for mark, reader in _SIGNATURES.items():
        if re.match(mark, head[:1024], re.DOTALL):
            return reader
    for mark, words in _DECLINED.items():
        if re.match(mark, head[:1024], re.DOTALL):
            advice = "" if ";" in words else ", which is not read; export it as CSV"
            raise UnreadableError(f"is {words}{advice}")
    return None


def _reader(path: Path) -> str | None:
    """None for text, sheets and archives."""
    if path.is_dir():
        raise UnreadableError(f"is a folder; give the files in it, as in {path / '*.csv'}")
    with path.open("rb") as file:
        if not (head := file.read(1024)):
            raise UnreadableError(EMPTY)
    return format_of(head) or _SUFFIXES.get(path.suffix.lower())


def open_datasets(path: Path, selection: Selection, report: Tell) -> list[Dataset]:
    """What a file holds: one dataset, or one for each member, sheet or run.

    ``report`` gets a whole line for each member that cannot be read.
    """
    with blamed(path), needs_extra("formats", f"{path}: reading it"):
        if reader := _reader(path):
            module, function = f"edge_agent.recordings.formats.{reader}".rsplit(".", 1)
            datasets = getattr(importlib.import_module(module), function)(path, selection)
        else:
            from edge_agent.recordings.text.members import open_members

            datasets = open_members(path, selection, report)
        zone, written_s = selection.timezone or "", path.stat().st_mtime
        return [_checked(in_zone(d, d.zone or zone, written_s), selection) for d in datasets]


def _checked(dataset: Dataset, selection: Selection) -> Dataset:
    if all(track.length == 0 for track in dataset.tracks):
        raise UnreadableError("holds no samples")
    check_width(len(dataset.tracks))
    if dataset.epoch_s is not None:
        check_start(dataset.span_s[0])
    return described(dataset, selection)
