"""Listens to a source for a moment, and says how each sensor's signal looks."""

import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from edge_agent.check.outcome import Outcome
from edge_agent.errors import UserError
from edge_agent.quality.monitor import SensorMonitor
from edge_agent.quality.settings import SensorSettings
from edge_agent.quality.waveform import screen
from edge_agent.signals import Block, Channel, Floats, Layout, Samples
from edge_agent.sources import Source
from edge_agent.sources.live import LiveSource, SampledSource

_FRAMES = 10
_LONGEST_WAIT_S = 330
"""The longest warm-up, and a slow start."""
_FIRST_READING_S = 30
"""Enough for a bus of sensors that each take their time, or time out."""
_FAINT_SHARE = 0.02
"""Of the median channel's level. A sensor at a support is quiet, but seldom so quiet."""


@dataclass(frozen=True)
class Capture:
    block: Block
    readings: Floats
    """Each slow channel's last reading; NaN for a fault or for none."""
    cpu_share: float = 0.0
    """What reading a live source took, as a share of one core."""


def capture(source: Source, duration_s: float) -> Capture:
    """An unbroken stretch. A live source's first fault ends it, where the service would retry."""
    stop, began = threading.Event(), os.times()
    with ThreadPoolExecutor(1) as pool:
        try:
            reading = pool.submit(_read, source, duration_s, stop)
            deadline_s = time.monotonic() + duration_s + _LONGEST_WAIT_S
            while not wait([reading], 0.05).done:
                if isinstance(source, LiveSource) and (fault := source.fault):
                    raise UserError(fault)
                if time.monotonic() > deadline_s:
                    raise UserError(source.trouble or "no data came; check the source")
            heard = reading.result()
        finally:
            stop.set()
    if not isinstance(source, SampledSource):
        return heard
    # A driver's process has ended by now, so its time has been counted.
    driver_s = sum(os.times()[2:4]) - sum(began[2:4])
    driver_share = driver_s / (source.warm_up_s + heard.block.duration_s)
    return replace(heard, cpu_share=heard.cpu_share + driver_share)


def _read(source: Source, duration_s: float, stop: threading.Event) -> Capture:
    """It goes on for a while longer if a live slow channel has not been heard from."""
    layout, blocks, held_s, broken = source.layout, list[Block](), 0.0, False
    latest: dict[str, float] = {}
    began_s = ended_s = patience_s = 0.0
    with closing(source.blocks(stop)) as stream:  # type: ignore[type-var]
        for block in stream:
            broken |= bool(blocks) and block.gap_s is not None
            wanted = max(round((duration_s - held_s) * block.sample_rate_hz), int(not blocks))
            if wanted > 0 and not broken:
                ended_s, patience_s = time.process_time(), time.monotonic() + _FIRST_READING_S
                began_s = began_s or ended_s
                blocks.append(block.part(0, min(wanted, block.samples.shape[1])))
                held_s += blocks[-1].duration_s
            read = zip(layout.slow_names, block.readings, strict=False)
            latest |= {name: each.values[-1] for name, each in read if each.values.size}
            waiting = isinstance(source, LiveSource) and len(latest) < len(layout.slow)
            enough = broken or wanted <= block.samples.shape[1]
            if enough and not (waiting and time.monotonic() < patience_s):
                break
    heard = captured(layout, blocks, latest, source.trouble)
    return heard if layout.simulated else replace(heard, cpu_share=(ended_s - began_s) / held_s)


def captured(
    layout: Layout, blocks: Sequence[Block], latest: Mapping[str, float], trouble: str | None = None
) -> Capture:
    """From blocks that follow each other, and the slow channels' last readings by name."""
    least = 10 * _FRAMES if layout.channels else 1
    if sum(each.samples.shape[1] for each in blocks) < least:
        raise UserError(trouble or "too few samples to judge; give more --seconds or data")
    samples = np.hstack([each.samples for each in blocks])
    return Capture(
        Block(samples, blocks[-1].sample_rate_hz, blocks[0].time_s),
        np.array([latest.get(name, np.nan) for name in layout.slow_names]),
    )


def judge(
    layout: Layout, heard: Capture, faults: Mapping[str, str], settings: SensorSettings
) -> Iterator[Outcome]:
    """An outcome for each channel. The source's own cause for a fault goes before any guess."""
    outcomes = [*_judge_sampled(heard.block, layout, settings)] if layout.channels else []
    outcomes += map(_judge_slow, layout.slow, heard.readings)
    for name, outcome in zip((*layout.names, *layout.slow_names), outcomes, strict=True):
        yield Outcome(outcome.name, "failed", faults[name]) if name in faults else outcome


def line_name(channel: Channel) -> str:
    return f"{'thermometer' if channel.quantity == 'temperature' else 'channel'} {channel.name}"


def _judge_sampled(block: Block, layout: Layout, settings: SensorSettings) -> Iterator[Outcome]:
    """By the service's own checks, and against each other, since nothing has been learned yet."""
    monitor = SensorMonitor(layout, block.sample_rate_hz, settings)
    step = block.samples.shape[1] // _FRAMES
    reports = [monitor.check(block.part(k * step, (k + 1) * step)) for k in range(_FRAMES)]
    faults = {fault.channel: fault.explanation for report in reports for fault in report.faults}
    doubted = np.sum([~report.usable for report in reports], axis=0) > _FRAMES / 2
    scales = np.array([channel.full_scale or np.inf for channel in layout.channels])
    usable, levels = screen(block.samples, scales), block.samples.std(axis=1)
    usual = np.median(levels[usable]) if usable.any() else 0
    for row, channel in enumerate(layout.channels):
        name, samples = line_name(channel), block.samples[row]
        if not usable[row]:
            yield Outcome(name, "failed", _why_unusable(samples))
            continue
        # A MEMS sensor's signal rides on gravity.
        samples = samples - samples.mean()
        spectrum = np.abs(np.fft.rfft(samples))
        seen = (
            f"RMS {levels[row]:.3g} {channel.unit}, peak {np.abs(samples).max():.3g}, "
            f"strongest at {spectrum.argmax() / block.duration_s:.1f} Hz"
        )
        remedy = "check its cable, earthing, mounting and sensitivity"
        if channel.name in faults:
            yield Outcome(name, "failed", faults[channel.name])
        elif doubted[row]:
            yield Outcome(name, "failed", f"{seen}: mains hum, spikes or drop-outs; {remedy}")
        elif levels[row] < _FAINT_SHARE * usual:
            yield Outcome(name, "warning", f"{seen}: far quieter than the others; {remedy}")
        else:
            yield Outcome(name, "ok", seen)


def _why_unusable(samples: Samples) -> str:
    if not np.isfinite(samples).all():
        return "values are missing, or flagged as open or overloaded; check its cable"
    if samples.min() == samples.max():
        return f"flat at {samples[0]:g}; check its cable, and that the sensor has excitation"
    return "clipped; check its cable and sensitivity, lengthen warm_up_s, or fit a wider range"


def _judge_slow(channel: Channel, value: float) -> Outcome:
    if not np.isfinite(value):
        cause = "open, out of range or silent; check its wires, and its type in the settings"
        return Outcome(line_name(channel), "failed", cause)
    digits = ".1f" if channel.quantity == "temperature" else ".6g"
    return Outcome(line_name(channel), "ok", f"{value:{digits}} {channel.unit}")
