"""Accelerometers and thermocouples on NI-DAQmx devices."""

import itertools
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from edge_agent.errors import needs_extra
from edge_agent.settings.hardware import NiAccelerometer, NiInput, NiSettings
from edge_agent.signals import Floats, Samples
from edge_agent.sources.live import (
    BUFFER_S,
    READS_PER_S,
    THERMOCOUPLE_RANGE_C,
    DeviceError,
    LiveSource,
    ReadThermocouples,
    Scan,
)

# Importing nidaqmx looks for .env in the working folder, and fails in one that is closed to this
# user, as a person's home is after `sudo -u edge-agent`. Such a folder is of no use to stay in.
if not os.access(Path.cwd(), os.X_OK):
    os.chdir("/")

with needs_extra("ni", "The ni source"):
    import nidaqmx
    import nidaqmx.system
    from nidaqmx import constants, errors
    from nidaqmx.stream_readers import AnalogMultiChannelReader

_UNSUPPORTED_ON_LINUX = (
    "a device that is plugged in but not listed by nilsdev is not supported on this system: "
    "see NI's hardware and operating system compatibility table"
)
_REMEDIES = {
    (-200279, -200361): "samples were overwritten; if this recurs, lower the rate or the load",
    (-200284, -200474): "no samples came in time; check the chassis's power and cable",
    (-200045, -201003, -88705, -88708, -88709, -88710, -50405): (
        "the device is gone or does not answer; check its power and cable, then replug it"
    ),
    (-201390,): "the chassis's network link is down; check its cable and power",
    (-201388, -201420): "the chassis is not reserved for this computer; reserve it in NI's tools",
    (-50103, -200022, -200089): "another program holds the device; close that program",
    (-200220, -200170): "no such device or channel; compare each input with what nilsdev lists",
    (-200077,): (
        "the module refuses a value; compare sample_rate_hz, input_range_v, excitation_ma and "
        "coupling with its specifications"
    ),
    (-200576,): "the module has no built-in cold junction; use one that has, such as an NI 9213",
}
_DETECTIONS = ("ai_open_chan_detect_enable", "ai_overcurrent_detect_enable")
_LOST, _OVERLOADED = ("open_chans", "overcurrent_chans"), "overloaded_chans"
_DEADLINE_MARGIN_S = 2.0
_THERMOCOUPLE_RATE_HZ = 1.0


class NiSource(LiveSource):
    def __init__(self, settings: NiSettings) -> None:
        super().__init__(
            settings, settings.accelerometers, settings.thermocouples, settings.input_range_v
        )
        self._settings = settings
        if settings.grpc:
            # A missing extra is the user's to mend at start-up, not a fault to wait out.
            import edge_agent.sources.ni_grpc  # noqa: F401

    def driver(self) -> str:
        with self._explained(), ExitStack() as cleanup:
            version = nidaqmx.system.System(self._connect(cleanup)).driver_version
            return f"NI-DAQmx {'.'.join(map(str, version))}"

    def devices(self) -> str:
        with self._explained(), ExitStack() as cleanup:
            sensors = self._settings.accelerometers + self._settings.thermocouples
            found = _find_devices(self._connect(cleanup), sensors)
            return ", ".join(f"{device.name} ({device.product_type})" for device in found)

    def _start(self, cleanup: ExitStack) -> Scan:
        settings = self._settings
        sensors = settings.accelerometers
        with self._explained():
            task = self._new_task(cleanup, "vibration", sensors)
            to_g = np.array([[self._add_accelerometer(task, each)] for each in sensors])
            reader = _sample(task, settings.sample_rate_hz)
            # The driver moves a rate that the module does not have, and says nothing.
            rate_hz = float(task.timing.samp_clk_rate)
            task.in_stream.input_buf_size = round(BUFFER_S * rate_hz)
            task.start()
        flags, reads = _Flags(task, sensors), itertools.count()

        def read(n_samples: int) -> Samples:
            values = np.empty((len(sensors), n_samples))
            with self._explained():
                count = reader.read_many_sample(values, n_samples, settings.timeout_s)
                if count != n_samples:
                    raise DeviceError(f"NI-DAQmx gave {count} of {n_samples} samples")
                if next(reads) % READS_PER_S == 0:
                    values[flags.raised(*_LOST)] = np.nan
                    # One missing sample disqualifies the window, yet leaves the blow that caused
                    # the overload for the impact trigger to see.
                    values[flags.raised(_OVERLOADED), -1] = np.nan
            samples: Samples = (values * to_g).astype(np.float32)
            return samples

        return Scan(rate_hz, read)

    def _add_accelerometer(self, task: Any, sensor: NiAccelerometer) -> float:
        """Add the channel, and return what turns its values into g."""
        settings = self._settings
        limit_g = sensor.full_scale_g(settings.input_range_v)
        if sensor.conditioner_gain is not None:
            limit_v = min(settings.input_range_v, limit_g * sensor.input_mv_per_g / 1000)
            channel = task.ai_channels.add_ai_voltage_chan(
                sensor.input, min_val=-limit_v, max_val=limit_v
            )
            channel.ai_coupling = constants.Coupling[settings.coupling.upper()]
            return 1000 / sensor.input_mv_per_g
        # Rounding must not carry the range past the input's.
        limit_g *= 1 - 1e-9
        channel = task.ai_channels.add_ai_accel_chan(
            sensor.input,
            min_val=-limit_g,
            max_val=limit_g,
            units=constants.AccelUnits.G,
            sensitivity=sensor.input_mv_per_g,
            sensitivity_units=constants.AccelSensitivityUnits.MILLIVOLTS_PER_G,
            current_excit_source=constants.ExcitationSource.INTERNAL,
            current_excit_val=settings.excitation_ma / 1000,
        )
        for detection in _DETECTIONS:
            with suppress(errors.DaqError):  # Only some modules have it.
                setattr(channel, detection, True)
        return 1.0

    def _start_thermocouples(self, cleanup: ExitStack) -> ReadThermocouples:
        sensors = self._settings.thermocouples
        with self._explained():
            task = self._new_task(cleanup, "temperature", sensors)
            for sensor in sensors:
                channel = task.ai_channels.add_ai_thrmcpl_chan(
                    sensor.input,
                    min_val=THERMOCOUPLE_RANGE_C[0],
                    max_val=THERMOCOUPLE_RANGE_C[1],
                    units=constants.TemperatureUnits.DEG_C,
                    thermocouple_type=constants.ThermocoupleType[sensor.type],
                    cjc_source=constants.CJCSource.BUILT_IN,
                )
                with suppress(errors.DaqError):  # Only some modules have it.
                    channel.ai_open_thrmcpl_detect_enable = True
            reader = _sample(task, _THERMOCOUPLE_RATE_HZ)
            task.start()
        flags, heard_s = _Flags(task, sensors), time.monotonic()

        def read() -> Floats | None:
            nonlocal heard_s
            with self._explained():
                if not (count := task.in_stream.avail_samp_per_chan):
                    if time.monotonic() - heard_s > BUFFER_S:
                        raise DeviceError("the thermocouple module is silent; reseat it")
                    return None
                values_c = np.full((len(sensors), count), np.nan)
                reader.read_many_sample(values_c, count, self._settings.timeout_s)
                values_c[flags.raised("open_thrmcpl_chans")] = np.nan
            heard_s = time.monotonic()
            return values_c[:, -1]

        return read

    def _connect(self, cleanup: ExitStack) -> Any:
        """The options that reach the gRPC server, or None for the local driver."""
        if self._settings.grpc is None:
            return None
        from edge_agent.sources.ni_grpc import connect

        channel = connect(self._settings.grpc, self._settings.timeout_s + _DEADLINE_MARGIN_S)
        cleanup.callback(channel.close)
        return nidaqmx.GrpcSessionOptions(channel, "")

    def _new_task(self, cleanup: ExitStack, purpose: str, sensors: Sequence[NiInput]) -> Any:
        options = self._connect(cleanup)
        _find_devices(options, sensors)
        name = f"edge-agent-{purpose}-{min(each.device for each in sensors)}"
        if options:
            # A task outlives a client that died, and keeps its channels and the device.
            options.session_name = name
            nidaqmx.Task(name, grpc_options=options).close()
        task = nidaqmx.Task(name, grpc_options=options)

        @cleanup.callback
        def close() -> None:
            with suppress(errors.Error):
                task.close()

        return task

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except errors.DaqError as error:
            code = error.error_code
            remedies = (remedy for codes, remedy in _REMEDIES.items() if code in codes)
            remedy = next(remedies, " ".join(str(error).split()))
            raise DeviceError(f"NI-DAQmx error {code}: {remedy}") from None
        except errors.RpcError as error:
            server = self._settings.grpc
            assert server
            raise DeviceError(
                f"NI's gRPC server at {server.host}:{server.port} failed ({error.description}); "
                f"check that it runs, listens on that address, and has TLS "
                f"{'on' if server.uses_tls else 'off'}, as source.grpc expects"
            ) from None
        except (errors.DaqNotFoundError, errors.DaqNotSupportedError):
            raise DeviceError(
                "the NI-DAQmx driver is not installed; install it, or where NI has none (Debian, "
                "a Raspberry Pi) set source.grpc to a computer that has it"
            ) from None
        except errors.Error as error:
            raise DeviceError(f"NI-DAQmx: {' '.join(str(error).split())}") from None


def _find_devices(options: Any, sensors: Sequence[NiInput]) -> list[Any]:
    listed = {device.name.lower(): device for device in nidaqmx.system.System(options).devices}
    if not listed:
        raise DeviceError(
            f"the NI-DAQmx driver sees no device; check power and cables; {_UNSUPPORTED_ON_LINUX}"
        )
    found = []
    for name in dict.fromkeys(each.device for each in sensors):
        if (device := listed.get(name.lower())) is None:
            names = ", ".join(each.name for each in listed.values())
            raise DeviceError(
                f"the NI-DAQmx driver sees {names} but no {name}; plug it in or correct the input"
            )
        if device.is_simulated:
            raise DeviceError(
                f"{name} is one of NI's simulated devices, whose data must not pass for live; "
                "use real hardware, or 'type: simulator'"
            )
        found.append(device)
    return found


def _sample(task: Any, rate_hz: float) -> Any:
    """Set the task to sample continuously, and return its reader."""
    task.timing.cfg_samp_clk_timing(
        rate_hz,
        sample_mode=constants.AcquisitionType.CONTINUOUS,
        samps_per_chan=round(BUFFER_S * rate_hz),
    )
    reader = AnalogMultiChannelReader(task.in_stream)
    # The check asks the driver for the channel count on every read.
    reader.verify_array_shape = False
    return reader


class _Flags:
    """A task's fault flags. Modules differ in which they have, so each is tried once."""

    def __init__(self, task: Any, sensors: Sequence[NiInput]) -> None:
        self._stream = task.in_stream
        self._inputs = [each.input.lower() for each in sensors]
        self._unsupported: set[str] = set()

    def raised(self, *flags: str) -> list[int]:
        """The rows on which any of ``flags`` was raised since it was last asked."""
        names: set[str] = set()
        for flag in set(flags) - self._unsupported:
            # Asking clears the flag and latches the list, so the order matters.
            try:
                if getattr(self._stream, f"{flag}_exist"):
                    names.update(map(str.lower, getattr(self._stream, flag)))
            except errors.DaqError:
                # A lost device fails the next read as well, so no fault is hidden here.
                self._unsupported.add(flag)
        return [row for row, name in enumerate(self._inputs) if name in names]
