"""Replays one recording here and somewhere else, and compares the verdicts."""

import shutil

from benchmarks import span
from benchmarks.harness import report
from tests.support import AGENT, payloads, run

_VERDICT = ("kind", "time", "detector", "condition", "label", "type", "event", "severity")


def prepare(folder, bundle):
    """Returns the arguments of a replay that runs in ``folder``, and what it prints here."""
    shutil.copy(bundle, folder / "span.bundle")
    healthy = span.record(folder / "healthy.tdms", 16, 3 * 3600, seed=200)
    run(AGENT, "baseline", "learn", healthy, "-o", folder / "baseline.json", "--window", 180)
    span.record(folder / "span.tdms", 16, 3600, seed=201, damaged_from_s=1200)
    replay = "replay span.tdms --model span.bundle --baseline baseline.json --json"
    return replay.split(), run(AGENT, *replay.split(), cwd=folder).stdout


def compare(printed_here, printed_there):
    here, there = payloads(printed_here), payloads(printed_there)
    pairs = list(zip(here, there, strict=False))
    raised = [each["type"] for each in there if each.get("event") == "raised"]
    differing = sum(any(a.get(key) != b.get(key) for key in _VERDICT) for a, b in pairs)
    confidences = [abs((a.get("confidence") or 0) - (b.get("confidence") or 0)) for a, b in pairs]
    modes = [(a["modes"], b["modes"]) for a, b in pairs if a["kind"] == b["kind"] == "summary"]
    frequencies_hz = [
        abs(one["frequency_hz"] - other["frequency_hz"])
        for ours, theirs in modes
        for one in ours
        for other in theirs
        if one["track"] is not None and one["track"] == other["track"]
    ]
    report("messages compared", len(pairs), at_least=100)
    report(f"alarms raised ({', '.join(raised)})", len(raised), at_least=1)
    report("verdicts that differ", differing + abs(len(here) - len(there)), at_most=0)
    report("largest difference in confidence", max(confidences))
    report(f"largest difference in {len(frequencies_hz)} tracked modes", max(frequencies_hz), "Hz")
    report("windows with another count of modes", sum(len(a) != len(b) for a, b in modes))
