"""The mcc source: the real daqhats wrapper on a stand-in C library. Reports are daqhats'."""

import sys
from unittest import mock

import gpiod
import numpy as np
import pytest
from daqhats import SourceType, TcTypes

from edge_agent.errors import UserError
from tests.gateway.fake_mcc import BUFFER_OVERRUN, HARDWARE_OVERRUN
from tests.gateway.running import Running, make_source, tone
from tests.support import ROOT, run, wait_until


@pytest.fixture
def dev(tmp_path, monkeypatch):
    """A Raspberry Pi's device folder."""
    monkeypatch.setattr("edge_agent.sources.mcc.DEVICE_FOLDER", tmp_path)
    for name in ("spidev0.0", "gpiochip0", "gpiochip4"):
        (tmp_path / name).touch()
    return tmp_path


@pytest.fixture
def wire(hats, dev, monkeypatch):
    """GPIO23, on the second chip as on a Pi 5, wired to TRIG. No kernel here has a GPIO chip."""
    line = mock.create_autospec(gpiod.LineRequest, instance=True)
    line.__enter__.return_value = line
    line.__exit__.side_effect = lambda *_: setattr(hats, "trigger_high", 0)
    line.set_value.side_effect = lambda _, value: setattr(hats, "trigger_high", value.value)
    chips = {n: mock.create_autospec(gpiod.Chip, instance=True) for n in "04"}
    for chip in chips.values():
        chip.__enter__.return_value = chip
    chips["0"].line_offset_from_id.side_effect = FileNotFoundError
    chips["4"].line_offset_from_id.side_effect = {"GPIO23": 23}.__getitem__
    chips["4"].request_lines.return_value = line
    monkeypatch.setattr(gpiod, "Chip", lambda path: chips[path[-1]])
    return line


def sensors(*inputs):
    return [
        {"name": f"{board}.{channel}", "board": board, "channel": channel, "preset": "pcb-393b12"}
        for board, channel in inputs
    ]


def test_channels_come_in_the_settings_order_and_in_g(hats):
    """Interleaved data is sorted out, and the excitation stays off behind a conditioner."""
    wired = sensors((0, 1), (0, 0))
    wired[0] |= {"sensitivity_mv_per_g": 9600, "conditioner_gain": 2}
    with Running(hats.settings(accelerometers=wired, sample_rate_hz=2000)) as running:
        blocks = running.next(20)
    frequencies_hz, peaks_g = tone(blocks)
    assert frequencies_hz == pytest.approx([20, 10], abs=0.1)
    assert peaks_g == pytest.approx([0.1 / 19.2, 0.01], rel=1e-3)
    # The nearest rate, which the board would choose, is 1969 Hz: below the band asked for.
    assert blocks[0].sample_rate_hz == 2048
    board = hats.boards[0]
    assert (list(board.iepe), board.buffer) == ([1, 0], 30 * 2048)
    assert (board.scanning, board.open) == (0, 0)


@pytest.mark.parametrize("overrun", [HARDWARE_OVERRUN, BUFFER_OVERRUN])
def test_overrun_is_a_gap_and_a_new_scan(hats, overrun):
    """Overruns are routine, and come as a flag beside good-looking data (#27)."""
    with Running(hats.settings()) as running:
        running.next(2)
        hats.boards[0].overrun = overrun
        running.trouble("overrun")
        (gap,) = wait_until(running.gaps)
        running.next(15)
    assert gap.gap_s > 0.3
    assert hats.boards[0].scans == 2


def test_silent_board_is_retried_until_it_answers(hats, dev):
    """A failed opening leaves no object behind whose collection would end the next scan."""
    with Running(hats.settings()) as running:
        running.next(2)
        hats.boards[0].silent = True
        running.trouble("stopped giving samples")
        running.trouble("Board not responding")
        hats.boards[0].silent = False
        running.next(30)
    assert len(running.gaps()) == 1


def test_several_boards_start_on_the_same_sample(hats, wire):
    """Followers are clocked before the leader, and all restart together after one's overrun."""
    section = hats.settings(accelerometers=sensors((1, 0), (0, 0)), trigger="gpio23")
    with Running(section) as running:
        running.next(2)
        hats.boards[1].overrun = BUFFER_OVERRUN
        (gap,) = wait_until(running.gaps)
    in_step = 0.01 * np.sin(2 * np.pi * np.outer([30, 10], np.arange(51) / 512))
    for block in (running.blocks[0], gap):
        np.testing.assert_allclose(block.samples, in_step, atol=1e-6)
    leader, follower = hats.boards[:2]
    assert (leader.clock_role, leader.trigger_role) == (SourceType.MASTER,) * 2
    assert (follower.clock_role, follower.trigger_role) == (SourceType.SLAVE,) * 2
    assert follower.clock_order < leader.clock_order


def test_missing_or_early_trigger_gives_no_data(hats):
    """Boards that may be out of step would give wrong mode shapes."""
    section = hats.settings(accelerometers=sensors((0, 0), (1, 0)), trigger="external")
    with Running(section) as running:
        running.trouble("check the wire to TRIG on board 0")
    hats.trigger_high = True
    with Running(section) as early:
        early.trouble("out of step")
    assert not running.blocks + early.blocks


def test_thermocouple_fault_values_are_not_temperatures(hats):
    """Open, over range and common mode come back as numbers. A dead MCC 134 costs no vibration."""
    board = hats.boards[2]
    board.temperature[:] = [-12.5, -9999, -8888, -7777]
    wired = [{"name": f"T{k}", "board": 2, "channel": k, "type": "t"} for k in range(4)]
    with Running(hats.settings(thermocouples=wired)) as running:
        running.temperatures_c([-12.5, np.nan, np.nan, np.nan])
        board.silent = True
        running.temperatures_c([np.nan] * 4)
        board.silent = False
        running.temperatures_c([-12.5, np.nan, np.nan, np.nan])
    assert list(board.tc_type) == [TcTypes.TYPE_T] * 4
    assert not running.gaps()


def test_diagnosis_covers_boards_spi_and_gpio(hats, dev, monkeypatch):
    """A system whose GPIO chips have other numbers is named as unsupported (#85)."""
    source = make_source(hats.settings())
    assert source.devices() == "MCC 172 at 0, MCC 134 at 2"

    def fails(words):
        with pytest.raises(UserError, match=words):
            source.devices()

    with monkeypatch.context() as patch:
        patch.setattr("os.access", lambda path, mode: "gpio" not in path.name)
        fails("add it to the group 'gpio'")
    (dev / "gpiochip0").rename(dev / "gpiochip11")
    (dev / "gpiochip4").rename(dev / "gpiochip15")
    fails("use Raspberry Pi OS")
    (dev / "spidev0.0").unlink()
    fails("turn SPI on")
    hats.boards[0].id = 0
    fails(r"no MCC 172 at address 0 \(found MCC 172 at 1, MCC 134 at 2\)")


def test_missing_library_is_not_taken_for_missing_boards(hats):
    """Without its C library the wrapper just lists no boards."""
    code = (
        "from tests.gateway.running import Running\n"
        f"with Running({hats.settings()}) as running: print(running.trouble('not measuring'))"
    )
    result = run([sys.executable, "-c", code], cwd=ROOT)
    assert "libdaqhats.so.1 is not installed" in result.stdout
