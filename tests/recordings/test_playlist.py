import shutil
import threading
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_agent.errors import UserError
from edge_agent.recordings import Playlist, Selection
from tests.recordings.files import START_S, Played, csv, noise, stamp, stamped, tdms

VALUES = noise(2, 900)
either_format = pytest.mark.parametrize("write", [stamped, tdms])


@either_format
def test_files_join_in_time_order(tmp_path, write):
    """Files that follow on have no gap between them, and time between others is a gap."""
    paths = [
        write(tmp_path / "a", VALUES[:, 600:], 66),
        write(tmp_path / "b", VALUES[:, :300], 0),
        write(tmp_path / "c", VALUES[:, 300:600], 3),
    ]
    played = Played(*paths)
    assert played.holds(VALUES)
    assert (played.start_s, played.gaps, played.problems) == (START_S, [60], [])
    assert played.playlist.progress == 1


@either_format
def test_overlaps_count_once(tmp_path, write):
    """Time that two files cover is used once, and that is reported."""
    first = write(tmp_path / "a", VALUES[:, :600])
    inside = write(tmp_path / "b", VALUES[:, 100:300], 1)
    later = write(tmp_path / "c", VALUES[:, 400:], 4)
    played = Played(first, later, inside, first)
    assert played.holds(VALUES)
    assert (played.gaps, len(played.problems)) == ([], 3)


def test_files_without_a_start(tmp_path):
    """They begin at UTC 0 and keep their order, with a break between; a copy is used once."""
    for name, part in zip("za", np.split(VALUES, 2, axis=1), strict=True):
        np.save(tmp_path / name, part.T)
    copy = shutil.copy(tmp_path / "z.npy", tmp_path / "copy.npy")
    played = Played(tmp_path / "z.npy", tmp_path / "a.npy", copy, sample_rate_hz=100)
    assert played.holds(VALUES)
    assert ([block.time_s for block in played.blocks], played.gaps) == ([0, 4.5], [0])
    assert "repeats" in played.problems[0]


def test_files_on_one_relative_clock(tmp_path):
    """Parts whose time columns run on from each other join like dated files."""
    paths = [
        csv(tmp_path / f"{at}.csv", "t,a,b", at + np.arange(300) / 100, *VALUES[:, i : i + 300])
        for at, i in ((8, 600), (0, 0), (3, 300))
    ]
    played = Played(*paths)
    assert played.holds(VALUES)
    assert played.gaps == [2]


def test_rounded_starts_lose_nothing(tmp_path):
    """Files whose headers give the same minute do not pass for overlapping."""
    values, header = noise(1, 1800), "Start: 2024-03-14 10:00\nSample rate: 10 Hz\na"
    played = Played(
        *(csv(tmp_path / str(i), header, p) for i, p in enumerate(np.split(values[0], 4)))
    )
    assert played.holds(values)
    assert (played.gaps, played.problems) == ([0, 0, 0], [])


def test_bad_files_do_not_end_a_batch(tmp_path):
    """Each missing, empty, damaged or unlike file gets one line, and the others are played."""
    (tmp_path / "empty").touch()
    (tmp_path / "damaged").write_bytes(b"TDSm" + bytes(range(200)))
    (tmp_path / "binary").write_bytes(np.random.default_rng(0).bytes(5000))
    bad = [tmp_path / name for name in ("missing", "empty", "damaged", "binary")]
    bad += [tdms(tmp_path / "slow", VALUES, -100, 50), tdms(tmp_path / "one", VALUES[:1], -50)]
    good = [tdms(tmp_path / "a", VALUES[:, :300]), stamped(tmp_path / "b", VALUES[:, 300:], 3)]
    played = Played(*bad, *good)
    assert played.holds(VALUES)
    assert [line.split(": ")[0] for line in played.problems] == list(map(str, bad))
    for path in bad[:4]:
        with pytest.raises(UserError, match=rf"^{path}: [^\n]+$"):
            Playlist([path])


def test_choosing_channels(tmp_path):
    """Units pick channels, the user overrules them, and what is remembered only fills in."""
    times = np.arange(900) / 100
    path = csv(tmp_path / "a.csv", "t,Deck [g],Pin [V],Air [°C]", times, *VALUES, times * 0 + 9)
    told = Played(path)
    assert (told.layout.names, told.layout.temperatures) == (("Deck",), ("Air",))
    assert not told.playlist.guessed
    chosen = Played(path, channels=("PIN", "deck [g]"), temperatures=())
    assert (chosen.layout.names, chosen.layout.temperatures) == (("Pin", "Deck"), ())
    assert chosen.holds(VALUES[::-1])
    layout = Played(path, expected=Selection(50, ("pin",), ("gone", "air"))).layout
    assert (layout.names, layout.temperatures, layout.sample_rate_hz) == (
        ("Deck", "pin"),
        ("air",),
        100,
    )
    for wrong in ({"channels": ("Deck", "X")}, {"channels": ("X",)}, {"temperatures": ("X",)}):
        with pytest.raises(UserError, match="'Deck', 'Pin', 'Air'"):
            Played(path, **wrong)


def test_channels_may_change_places(tmp_path):
    """Files agree by name, not by column."""
    times = [stamp(9 + index / 100) for index in range(900)]
    swapped = csv(tmp_path / "b.csv", "time,B [mg],A [mg]", times, *VALUES[::-1] * 1000)
    played = Played(stamped(tmp_path / "a.csv", VALUES), swapped)
    np.testing.assert_allclose(played.samples, np.hstack([VALUES, VALUES]), rtol=1e-6)


def test_temperatures_keep_their_own_clock(tmp_path):
    """Readings come at their own times: from a slow channel, a sparse column or another file."""
    own = tdms(tmp_path / "a.tdms", VALUES, temperatures=[5.0, 6.0, 7.0], root={"simulated": "x"})
    assert Played(own).readings() == [(0, 5), (1, 6), (2, 7)]
    assert Played(own).playlist.synthetic
    sparse = ["" if index % 400 else str(index) for index in range(900)]
    path = csv(tmp_path / "a.csv", "t,a [g],air [C]", np.arange(900) / 100, VALUES[0], sparse)
    assert Played(path).readings() == [(0, 0), (4, 400), (8, 800)]
    log = csv(
        tmp_path / "log.csv",
        "date,air [°F]",
        map(stamp, (-9, -4, 2.5, 6, 99)),
        [32, 41, 50, 59, 68],
    )
    played = Played(log, own)
    assert played.layout.temperatures == ("deck", "air")
    assert (played.readings(1), played.problems) == ([(-4, 5), (2.5, 10), (6, 15)], [])


def test_a_stated_rate_is_not_the_thermometers(tmp_path):
    """A log timed 0, 1, 2 stays in seconds beside vibration whose rate the user gives."""
    np.save(tmp_path / "a.npy", VALUES)
    log = csv(tmp_path / "log.csv", "time,T1", range(5), [3, 9, 4, 1, 7])
    played = Played(tmp_path / "a.npy", log, sample_rate_hz=100, temperatures=("t1",))
    assert played.readings() == [(0, 3), (1, 9), (2, 4), (3, 1), (4, 7)]


def test_temperatures_that_miss_the_vibration(tmp_path):
    """A log from another day, or without dates, is reported rather than ignored."""
    vibration = tdms(tmp_path / "a.tdms", VALUES)
    late = csv(tmp_path / "late.csv", "date,air [C]", map(stamp, (9e5, 10e5)), [1, 2])
    undated = csv(tmp_path / "undated.csv", "time [s],air [C]", [0, 60], [1, 2])
    assert "miss the vibration" in Played(vibration, late).problems[0]
    assert "cannot be lined up" in Played(vibration, undated).problems[0]


@pytest.fixture(scope="module")
def long_files(tmp_path_factory):
    folder, values = tmp_path_factory.mktemp("long"), noise(2, 300_000)
    temperatures = np.arange(3000.0)
    times = np.arange(30_000) / 100
    text = csv(
        folder / "a.csv", "t,a [g],b [g],deck [C]", times + 7, *values[:, :30_000], times // 1
    )
    return values, tdms(folder / "a.tdms", values, segments=7, temperatures=temperatures), text


@given(start=st.integers(0, 299_000), length=st.integers(1, 200_000), text=st.booleans())
def test_spans(long_files, start, length, text):
    """A span gives exactly its samples, with the temperature from just before it."""
    values, path = (long_files[0][:, :30_000], long_files[2]) if text else long_files[:2]
    start %= values.shape[1]
    played = Played(path, span=(start / 100, (start + length) / 100))
    assert played.holds(values[:, start : start + length])
    assert played.start_s == pytest.approx(start / 100 + (0 if text else START_S), abs=1e-5)
    before = [value for offset_s, value in played.readings() if offset_s <= 0]
    assert before[-1] == start // 100


def test_any_number_of_workers_gives_the_same(tmp_path, long_files):
    """Reading ahead changes neither blocks nor problems, and leaves no thread behind."""
    paths = [stamped(tmp_path / f"{i}.csv", noise(seed=i), -100 + 4 * i) for i in range(6)]
    paths[2].write_bytes(paths[2].read_bytes()[:-9])
    one, many = (Played(*paths, long_files[1], workers=workers) for workers in (1, 4))
    assert many.holds(one.samples)
    assert (many.problems, many.readings()) == (one.problems, one.readings())
    assert [(b.time_s, b.gap_s) for b in many.blocks] == [(b.time_s, b.gap_s) for b in one.blocks]
    blocks = many.playlist.blocks()
    next(blocks)
    blocks.close()
    assert not [thread for thread in threading.enumerate() if thread.name == "read-ahead"]


@pytest.mark.parametrize("kind", ["tdms", "npy", "csv"])
def test_memory_does_not_follow_the_file(tmp_path, kind):
    """A 24 MB file is read in a fraction of that, even if it is one TDMS segment."""
    path = tmp_path / f"a.{kind}"
    if kind == "csv":
        path.write_text("a,b\n" + "0.123456789012,0.123456789012\n" * 800_000)
    else:
        (np.save if kind == "npy" else tdms)(path, np.ones((2, 1_500_000)))
    playlist = Playlist([path], Selection(100), lean=True)
    tracemalloc.start()
    count = sum(block.samples.shape[1] for block in playlist.blocks())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count >= 800_000
    assert peak < 10e6
