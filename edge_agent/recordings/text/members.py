"""Which members of a zip file, or sheets of a workbook, are the recording."""

import re
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from edge_agent.errors import UserError
from edge_agent.recordings.dataset import Dataset, Tell
from edge_agent.recordings.opening import blamed
from edge_agent.recordings.selection import Selection, listed
from edge_agent.recordings.table import table_of
from edge_agent.recordings.text.files import TextFile, text_files
from edge_agent.recordings.text.reader import open_text
from edge_agent.signals import Floats

# Sensor Logger and phyphox write one member for each of a phone's sensors, all for the same time.
_ACCELEROMETERS = ("accelerometer", "raw data", "linear accelerometer", "linear acceleration")
_OTHER_SENSORS = re.compile(
    r"(?i)gyro|magnet|gravity|orientation|compass|location|barometer|uncalibrated|totalacc"
)
_ASIDE = re.compile(r"(?i)(^|/)(meta(data\b.*|/.*)|readme.*|licen.*|annotation\.csv|thumbs\.db)$")
_PHONE = re.compile(r"(?i)(^|/)meta(data\.csv|data device|/device\.csv)$")
_PHYPHOX_TIMES = re.compile(r"(?i)meta(/time\.csv|data time)$")


def _wanted(names: list[str]) -> list[str]:
    names = [name for name in names if not _ASIDE.search(name)] or names
    paths = {name: PurePosixPath(name) for name in names}
    for stem in _ACCELEROMETERS:
        if found := [name for name, path in paths.items() if path.stem.lower() == stem]:
            others = [name for name, path in paths.items() if path.stem.lower() in _ACCELEROMETERS]
            rest = [
                n for n in names if n not in others and not _OTHER_SENSORS.search(paths[n].name)
            ]
            return found + rest
    return [name for name in names if not _OTHER_SENSORS.search(paths[name].name)] or names


def open_members(path: Path, selection: Selection, report: Tell) -> list[Dataset]:
    files = text_files(path)
    names = _wanted(list(files))
    if any(map(_PHONE.search, files)):
        names = [n for n in names if PurePosixPath(n).stem.lower() in _ACCELEROMETERS] or names
    datasets, errors = {}, {}
    for name in names:
        try:
            with blamed(files[name].name):
                datasets[name] = open_text(files[name], selection)
        except UserError as error:
            errors[name] = error
    if not datasets:
        raise next(iter(errors.values()))
    # A member that is named like the recordings was meant as one. A photo or a cover sheet was not.
    kinds = {PurePosixPath(name).suffix.lower() for name in datasets} - {""}
    reported = [name for name in errors if PurePosixPath(name).suffix.lower() in kinds]
    for name in reported:
        report(str(errors[name]))
    first, *rest = datasets.values()
    if aside := [name for name in files if name not in datasets and name not in reported]:
        first = first.noting(f"these parts of the file were set aside: {listed(aside)}")
    times = next((file for name, file in files.items() if _PHYPHOX_TIMES.search(name)), None)
    return [_phyphox_timed(each, times) if times else each for each in (first, *rest)]


def _phyphox_timed(dataset: Dataset, file: TextFile) -> Dataset:
    """phyphox stops its clock while it is paused, and lists the true times apart."""
    try:
        table = table_of(file, ("event", "experiment time", "system time"))
    except UserError:
        return dataset
    starts = [event.upper() == "START" for event in table.texts("event")]
    own_s, utc_s = (table.numbers(name)[starts] for name in ("experiment time", "system time"))
    if not any(starts) or dataset.epoch_s is not None:
        return dataset
    paused_s = (utc_s - own_s) - (utc_s[0] - own_s[0])

    def unpaused(times_s: Floats) -> Floats:
        late_s: Floats = paused_s[(np.searchsorted(own_s, times_s, "right") - 1).clip(0)]
        return times_s + late_s

    return replace(dataset.retimed(lambda: unpaused), epoch_s=float(utc_s[0] - own_s[0]), local="")
