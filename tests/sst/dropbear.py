"""The measured beam as a user would handle it: manifests of some trials, and replays."""

import csv

from tests.support import AGENT, DATA, payloads, run

FOLDER = DATA / "dropbear"
OPTIONS = ("--channels", "Low G Accel", "--window", 0.5, "--healthy", "position-0")
_HEADER_LINES = 9
_RATE_HZ = 5000


def rows_of(trials):
    with (FOLDER / "manifest.csv").open() as file:
        return [row for row in csv.DictReader(file) if int(row["group"][-1]) in trials]


def write_manifest(path, rows):
    with path.open("w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows({**row, "file": FOLDER / row["file"]} for row in rows)
    return path


def damage_alarms(bundle, trial, folder):
    """Whether ``replay`` raises one on the whole trial, and whether on its position-0 stretch."""
    (row,) = (row for row in rows_of([trial]) if row["label"] == "position-0")
    whole, stretch = FOLDER / row["file"], folder / "position-0.txt"
    lines = whole.read_bytes().splitlines(keepends=True)
    start, stop = (_HEADER_LINES + int(float(row[key]) * _RATE_HZ) for key in ("start_s", "end_s"))
    stretch.write_bytes(b"".join(lines[:_HEADER_LINES] + lines[start:stop]))
    raised = []
    for path in (whole, stretch):
        printed = run(AGENT, "replay", path, "--model", bundle, "--json").stdout
        assert payloads(printed, "assessment"), "no window was assessed"
        raised.append(any(each["type"] == "damage" for each in payloads(printed, "alarm")))
    return raised
