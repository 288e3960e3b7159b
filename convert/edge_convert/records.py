"""Opens the recordings of a manifest, and cuts them as the agent would."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from edge_agent.errors import UserError
from edge_agent.pipeline.windows import cut_windows
from edge_agent.recordings import Playlist, Selection
from edge_agent.signals import Block, Layout, Window, WindowSpec
from edge_convert.manifest import Manifest, Record


@dataclass(frozen=True)
class Opened:
    """A record whose file has been found readable."""

    record: Record
    playlist: Playlist
    layout: Layout
    """The file's, with the record's own channels renamed to those that they stand for."""

    def blocks(self) -> Iterator[Block]:
        yield from self.playlist.blocks(self.record.start_s, self.record.end_s)
        if self.playlist.problems:
            raise UserError(f"{self.playlist.problems[0]}; replace it or take it off the manifest")

    def windows(self, spec: WindowSpec, blocks: Iterable[Block] | None = None) -> Iterator[Window]:
        return cut_windows(self.blocks() if blocks is None else blocks, self.layout, spec)

    @property
    def fingerprints(self) -> tuple[int, int]:
        """Of this very stretch and these channels, and of the file, wherever it has been moved."""
        record = self.record
        size = record.path.stat().st_size
        with record.path.open("rb") as file:
            file.seek(size // 2)
            middle = file.read(4096)

        def digest(*part: object) -> int:
            content = middle + repr((size, *part)).encode()
            return int.from_bytes(hashlib.sha256(content).digest()[:7])

        return digest(record.start_s, record.end_s, record.channels), digest(None, None, None)


def open_records(
    manifest: Manifest, selection: Selection, expected: Selection | None = None
) -> Iterator[Opened]:
    """Open every file. Without ``expected``, the first file says which channels to take."""
    playlists: dict[object, Playlist] = {}
    for record in manifest.records:
        own = replace(
            selection,
            sample_rate_hz=record.sample_rate_hz or selection.sample_rate_hz,
            channels=_channels(manifest, record, selection.channels),
        )
        if (record.path, own) not in playlists:
            playlists[record.path, own] = Playlist(
                [record.path], own, expected=expected or Selection(), purpose="vibration"
            )
        playlist = playlists[record.path, own]
        layout = playlist.layout
        if expected is None:
            _check_known(playlist, record)
            expected = Selection(None, layout.names, None)
        # With --channels, every row has those very names.
        if record.channels and expected.channels and not selection.channels:
            layout = _renamed(layout, expected.channels, manifest, record)
        yield Opened(record, playlist, layout)


def _channels(
    manifest: Manifest, record: Record, asked: tuple[str, ...] | None
) -> tuple[str, ...] | None:
    if asked and record.channels:
        named = {name.casefold() for name in record.channels}
        if lacking := [name for name in asked if name.casefold() not in named]:
            raise UserError(
                f"{manifest.path} line {record.line} does not have {lacking[0]!r} among its "
                "channels; leave out --channels, or give only names that every row has"
            )
    return asked or record.channels


def _check_known(playlist: Playlist, record: Record) -> None:
    layout = playlist.layout
    if playlist.guessed and len(layout.channels) > 1:
        raise UserError(
            f"{record.path.name}: units do not tell which columns are accelerations, and another "
            f"column may give the label away; choose with --channels from {', '.join(layout.names)}"
        )


def _renamed(layout: Layout, names: tuple[str, ...], manifest: Manifest, record: Record) -> Layout:
    if len(layout.names) != len(names):
        raise UserError(
            f"{manifest.path} line {record.line} names {len(layout.names)} channels and the model "
            f"has {len(names)}; name as many in every row"
        )
    channels = zip(layout.channels, names, strict=True)
    return replace(layout, channels=tuple(replace(each, name=name) for each, name in channels))
