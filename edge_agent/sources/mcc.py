"""Accelerometers on MCC 172 HATs and thermocouples on MCC 134 HATs."""

import ctypes
import gc
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from edge_agent.errors import needs_extra
from edge_agent.settings.hardware import MccSettings
from edge_agent.signals import Floats, Samples
from edge_agent.sources.live import BUFFER_S, DeviceError, LiveSource, ReadThermocouples, Scan

with needs_extra("mcc", "The mcc source"):
    import daqhats
    import gpiod

DEVICE_FOLDER = Path("/dev")
_LIBRARY = "libdaqhats.so.1"
_INPUT_RANGE_V = 5.0
_KINDS = {daqhats.HatIDs.MCC_172: "MCC 172", daqhats.HatIDs.MCC_134: "MCC 134"}
_POLL_S = 0.005


class MccSource(LiveSource):
    def __init__(self, settings: MccSettings) -> None:
        super().__init__(settings, settings.accelerometers, settings.thermocouples, _INPUT_RANGE_V)
        self._settings = settings
        self._thermocouple_boards = sorted({each.board for each in settings.thermocouples})

    def driver(self) -> str:
        # Without its C library the wrapper lists no boards, as if none were fitted.
        try:
            ctypes.CDLL(_LIBRARY)
        except OSError:
            raise DeviceError(
                f"{_LIBRARY} is not installed; run install.sh from MCC's daqhats repository, "
                "which supports only Raspberry Pi OS"
            ) from None
        return _LIBRARY

    def devices(self) -> str:
        vibration = self._find(daqhats.HatIDs.MCC_172, self._settings.boards)
        temperature = self._find(daqhats.HatIDs.MCC_134, self._thermocouple_boards)
        if problem := _bus_problem():
            raise DeviceError(problem)
        return ", ".join(vibration + temperature)

    def _find(self, kind: int, addresses: Sequence[int]) -> list[str]:
        self.driver()
        fitted = {hat.address: hat.id for hat in daqhats.hat_list()}
        for address in addresses:
            if fitted.get(address) != kind:
                others = (f"{_KINDS.get(v, 'another HAT')} at {k}" for k, v in fitted.items())
                raise DeviceError(
                    f"no {_KINDS[kind]} at address {address} (found {', '.join(others) or 'none'});"
                    " check the jumpers, keep one board at 0, and run 'sudo daqhats_read_eeproms'"
                )
        return [f"{_KINDS[kind]} at {address}" for address in addresses]

    def _open(self, cleanup: ExitStack, kind: int, addresses: Sequence[int]) -> dict[int, Any]:
        self._find(kind, addresses)
        # A board object ends the scan at its address when it is collected. One that a traceback
        # still holds must go now, not in the middle of the next scan.
        gc.collect()
        make = daqhats.mcc172 if kind == daqhats.HatIDs.MCC_172 else daqhats.mcc134
        boards = {address: make(address) for address in addresses}
        cleanup.callback(boards.clear)
        return boards

    def _start(self, cleanup: ExitStack) -> Scan:
        settings = self._settings
        sensors = settings.accelerometers
        # A board interleaves its channels in rising order, whatever the settings' order.
        rows: dict[int, list[int]] = {address: [] for address in settings.boards}
        with _explained():
            boards = self._open(cleanup, daqhats.HatIDs.MCC_172, settings.boards)
            cleanup.callback(_stop_scans, boards)
            for row, sensor in sorted(enumerate(sensors), key=lambda each: each[1].channel):
                board = boards[sensor.board]
                board.iepe_config_write(sensor.channel, int(sensor.conditioner_gain is None))
                board.a_in_sensitivity_write(sensor.channel, sensor.input_mv_per_g)
                rows[sensor.board].append(row)
            rate_hz = self._set_clocks(boards)
            masks = {at: sum(1 << sensors[row].channel for row in rows[at]) for at in boards}
            self._start_scans(cleanup, boards, masks, round(BUFFER_S * rate_hz))

        def read(n_samples: int) -> Samples:
            samples = np.empty((len(sensors), n_samples), np.float32)
            with _explained():
                for address, board in boards.items():
                    result = board.a_in_scan_read_numpy(n_samples, settings.timeout_s)
                    if problem := self._problem(result, n_samples * len(rows[address])):
                        raise DeviceError(f"the MCC 172 at address {address} {problem}")
                    samples[rows[address]] = result.data.reshape(n_samples, -1).T
            return samples

        return Scan(rate_hz, read)

    def _roles(self) -> list[tuple[int, Any]]:
        """Each board's address and role. Followers come first, or they would miss the leader."""
        leader, *followers = self._settings.boards
        role = daqhats.SourceType.MASTER if followers else daqhats.SourceType.LOCAL
        return [*((address, daqhats.SourceType.SLAVE) for address in followers), (leader, role)]

    def _set_clocks(self, boards: dict[int, Any]) -> float:
        for address, role in self._roles():
            boards[address].a_in_clock_config_write(role, self._settings.clock_hz)
        deadline_s = time.monotonic() + self._settings.timeout_s
        for address, board in boards.items():
            while not board.a_in_clock_config_read().synchronized:
                if time.monotonic() > deadline_s:
                    raise DeviceError(
                        f"the clock of the MCC 172 at address {address} does not lock; "
                        "power off and reseat the stack"
                    )
                time.sleep(_POLL_S)
        leader = boards[self._settings.boards[0]]
        return float(leader.a_in_clock_config_read().sample_rate_per_channel)

    def _start_scans(
        self, cleanup: ExitStack, boards: dict[int, Any], masks: dict[int, int], n_buffered: int
    ) -> None:
        trigger = self._settings.trigger
        fire = _hold_low(cleanup, trigger) if trigger and trigger != "EXTERNAL" else None
        options = daqhats.OptionFlags.CONTINUOUS
        if trigger:
            options |= daqhats.OptionFlags.EXTTRIGGER
            for address, role in self._roles():
                boards[address].trigger_config(role, daqhats.TriggerModes.RISING_EDGE)
        for address, _ in self._roles():
            boards[address].a_in_scan_start(masks[address], n_buffered, options)
        if len(boards) > 1 and any(each.a_in_scan_status().triggered for each in boards.values()):
            raise DeviceError(
                "a trigger came while the MCC 172s were being armed, so they may be out of step; "
                "if this recurs, look for noise on TRIG"
            )
        if fire:
            fire()

    def _problem(self, result: Any, n_values: int) -> str | None:
        """The library reports these as flags beside the data, never as exceptions."""
        if result.hardware_overrun or result.buffer_overrun:
            kind = "hardware" if result.hardware_overrun else "buffer"
            return f"lost samples to a {kind} overrun; if this recurs, lower the rate or the load"
        if self._settings.trigger and not result.triggered:
            return f"saw no trigger; check the wire to TRIG on board {self._settings.boards[0]}"
        if result.timeout or len(result.data) != n_values:
            return "stopped giving samples; power off and reseat the stack"
        return None

    def _start_thermocouples(self, cleanup: ExitStack) -> ReadThermocouples:
        sensors = self._settings.thermocouples
        with _explained():
            boards = self._open(cleanup, daqhats.HatIDs.MCC_134, self._thermocouple_boards)
            for each in sensors:
                boards[each.board].tc_type_write(each.channel, daqhats.TcTypes[f"TYPE_{each.type}"])

        def read() -> Floats:
            # The faults, -9999, -8888 and -7777, lie outside the range that is let through.
            with _explained():
                return np.array([boards[each.board].t_in_read(each.channel) for each in sensors])

        return read


def _stop_scans(boards: dict[int, Any]) -> None:
    for board in boards.values():
        for step in (board.a_in_scan_stop, board.a_in_scan_cleanup):
            with suppress(daqhats.HatError):
                step()


def _hold_low(cleanup: ExitStack, pin: str) -> Callable[[], None]:
    """Take the pin, and return what raises it. It is found by name: chip numbers vary by model."""
    for path in sorted(DEVICE_FOLDER.glob("gpiochip*")):
        with gpiod.Chip(str(path)) as chip:
            try:
                offset = chip.line_offset_from_id(pin)
            except FileNotFoundError:
                continue
            low = gpiod.LineSettings(
                direction=gpiod.line.Direction.OUTPUT, output_value=gpiod.line.Value.INACTIVE
            )
            line = cleanup.enter_context(chip.request_lines({offset: low}, "edge-agent"))
            return lambda: line.set_value(offset, gpiod.line.Value.ACTIVE)
    raise DeviceError(f"no GPIO chip has a pin named {pin}; set source.trigger from 'gpioinfo'")


def _bus_problem() -> str | None:
    spi, chips = DEVICE_FOLDER / "spidev0.0", sorted(DEVICE_FOLDER.glob("gpiochip[04]"))
    if not spi.exists():
        return f"{spi} is missing; turn SPI on with 'sudo raspi-config nonint do_spi 0' and reboot"
    if not chips:
        return "daqhats needs gpiochip0 or gpiochip4, and neither is there; use Raspberry Pi OS"
    for path, group in [(spi, "spi"), *((chip, "gpio") for chip in chips)]:
        if not os.access(path, os.R_OK | os.W_OK):
            return f"this user may not open {path}; add it to the group '{group}'"
    return None


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (daqhats.HatError, ValueError, OSError) as error:
        remedy = _bus_problem() or "power off and reseat the stack, or update daqhats"
        raise DeviceError(f"the HATs failed ({str(error).rstrip('.')}); {remedy}") from None
