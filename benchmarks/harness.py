"""Side-by-side timing, and figures printed beside their targets."""

import sys
import time

_missed = []


def race(rounds=5, clock=time.process_time, **contenders):
    """Each contender's best time in seconds. They take turns, after one warm-up round."""
    best = dict.fromkeys(contenders, float("inf"))
    for round_number in range(rounds + 1):
        for name, contender in contenders.items():
            start = clock()
            contender()
            if round_number:
                best[name] = min(best[name], clock() - start)
    return best


def report(what, value, unit="", *, at_least=None, at_most=None):
    """Print one figure, and whether it meets its target."""
    line = f"{what}: {value:.4g} {unit}".rstrip()
    if at_least is not None or at_most is not None:
        met = value >= at_least if at_most is None else value <= at_most
        target = f"at least {at_least:g}" if at_most is None else f"at most {at_most:g}"
        line += f" (target: {target}; {'met' if met else 'MISSED'})"
        if not met:
            _missed.append(what)
    print(line, flush=True)


def finish():
    """Exit with a failure if any target was missed."""
    sys.exit(f"missed: {'; '.join(_missed)}" if _missed else 0)
