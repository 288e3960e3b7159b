"""Where each channel's samples lie in a TDMS file.

npTDMS keeps an object for every segment and reads a chunk whole, so a logger that flushes each
second, or never, costs it hundreds of megabytes. Here segments that repeat a header are counted,
npTDMS parses one header of each such series, and samples are read straight from their places.
"""

import io
import struct
from bisect import bisect_right
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from nptdms import TdmsFile
from numpy.typing import NDArray

_LEAD_IN = 28
_INTERLEAVED, _BIG_ENDIAN, _DAQMX = 1 << 5, 1 << 6, 1 << 7
_SPAN_BYTES = 1 << 20
_FAR_APART_BYTES = 1 << 15


@dataclass
class _Series:
    """Segments in a row with the same header and size."""

    header: bytes
    position: int
    data_bytes: int
    count: int = 1


@dataclass(frozen=True)
class _Extent:
    """``chunks`` runs of ``values`` samples each, ``pitch`` bytes apart."""

    position: int
    dtype: np.dtype[Any]
    stride: int
    values: int
    pitch: int
    chunks: int

    def read(self, file: BinaryIO, start: int, out: NDArray[Any]) -> None:
        done = 0
        while done < len(out):
            chunk, skip = divmod(start + done, self.values)
            chunks = min((len(out) - done) // self.values, _SPAN_BYTES // self.pitch)
            values = self.values
            if skip or not chunks or self.pitch > _FAR_APART_BYTES:
                chunks = 1
                values = min(values - skip, len(out) - done, _SPAN_BYTES // self.stride)
            file.seek(self.position + chunk * self.pitch + skip * self.stride)
            data = file.read(
                (chunks - 1) * self.pitch + (values - 1) * self.stride + self.dtype.itemsize
            )
            out[done : done + chunks * values].reshape(chunks, values)[:] = np.ndarray(
                (chunks, values), self.dtype, data, strides=(self.pitch, self.stride)
            )
            done += chunks * values


class Places:
    """One channel's extents, in order."""

    def __init__(self) -> None:
        self.length = 0
        self._firsts: list[int] = []
        self._extents: list[_Extent] = []

    def add(self, extent: _Extent) -> None:
        if extent.values > 0 and extent.chunks > 0:
            self._firsts.append(self.length)
            self._extents.append(extent)
            self.length += extent.values * extent.chunks

    def read(self, file: BinaryIO, start: int, stop: int) -> NDArray[Any]:
        out = np.empty(stop - start, self._extents[0].dtype.newbyteorder("="))
        at, index = start, bisect_right(self._firsts, start) - 1
        while at < stop:
            extent, first = self._extents[index], self._firsts[index]
            end = min(stop, first + extent.values * extent.chunks)
            extent.read(file, at - first, out[at - start : end - start])
            at, index = end, index + 1
        return out


@dataclass(frozen=True)
class Index:
    metadata: Any
    """A ``TdmsFile`` with the properties but no samples."""
    opening: Any
    """The same of the first segment, as later ones may overwrite the start time."""
    places: dict[str, Places] | None
    """By channel path, for plain numbers. None if only npTDMS can place the samples."""
    cut: bool


def _walk(path: Path) -> tuple[list[_Series], bool]:
    size, position = path.stat().st_size, 0
    found: list[_Series] = []
    with path.open("rb", buffering=0) as file:
        while position < size:
            file.seek(position)
            last = found[-1] if found else None
            header = file.read(len(last.header) if last else _LEAD_IN)
            if last and header == last.header and position + len(header) + last.data_bytes <= size:
                last.count += 1
                position += len(header) + last.data_bytes
                continue
            if len(header) < _LEAD_IN or header[:4] != b"TDSm":
                return found, True
            order = ">" if header[4] & _BIG_ENDIAN else "<"
            rest, metadata = struct.unpack_from(f"{order}QQ", header, 12)
            held = min(rest, size - position - _LEAD_IN)
            if metadata > held:
                return found, True
            file.seek(position)
            header = file.read(_LEAD_IN + metadata)
            found.append(_Series(header, position + len(header), held - metadata))
            position += _LEAD_IN + rest
    return found, position > size


def _without_samples(series: list[_Series]) -> Any:
    headers = (each.header[:12] + each.header[20:28] + each.header[20:] for each in series)
    return TdmsFile.read_metadata(io.BytesIO(b"".join(headers)))


def _place(series: _Series, objects: list[Any], places: dict[str, Places], cut: bool) -> bool:
    """Add a series' samples. False for a layout that is left to npTDMS."""
    toc, chunk_bytes = series.header[4], sum(each.data_size for each in objects)
    if not chunk_bytes:
        return True
    chunks, spare = divmod(series.data_bytes, chunk_bytes)
    interleaved = toc & _INTERLEAVED and all(each.data_type.size for each in objects)
    if spare and not (cut or interleaved):
        return False
    row_bytes = sum(each.data_type.size for each in objects) if interleaved else 0
    pitch, offset = len(series.header) + series.data_bytes, 0
    for each in objects:
        at, size = series.position + offset, each.data_type.size
        offset += size if interleaved else each.data_size
        if each.data_type.nptype is None:
            continue
        dtype = each.data_type.nptype.newbyteorder(">" if toc & _BIG_ENDIAN else "<")
        place, values = places.setdefault(each.path, Places()), each.number_values
        if interleaved:
            place.add(
                _Extent(at, dtype, row_bytes, series.data_bytes // row_bytes, pitch, series.count)
            )
        elif chunks == 1:
            place.add(_Extent(at, dtype, size, values, pitch, series.count))
        else:
            for segment in range(series.count):
                place.add(_Extent(at + segment * pitch, dtype, size, values, chunk_bytes, chunks))
        if spare and not interleaved:
            values = min(values, (spare - (at - series.position)) // size)
            place.add(_Extent(at + chunks * chunk_bytes, dtype, size, values, chunk_bytes, 1))
    return True


def read_index(path: Path) -> Index:
    series, cut = _walk(path)
    metadata = _without_samples(series) if series else None
    if metadata is None:
        raise EOFError("it ends inside its first header")
    opening = _without_samples(series[:1]) if len(series) > 1 else metadata
    places: dict[str, Places] = {}
    # npTDMS has no public word for a segment's channels; a test compares us with its reading.
    for each, segment in zip(series, metadata._reader._segments, strict=True):
        objects = [one for one in segment.ordered_objects if one.has_data and one.number_values]
        raw = each.header[4] & _DAQMX or not all(hasattr(one, "read_values") for one in objects)
        if raw or not _place(each, objects, places, cut and each is series[-1]):
            return Index(metadata, opening, None, cut)
    return Index(metadata, opening, places, cut)
