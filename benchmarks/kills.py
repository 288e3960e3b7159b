"""Kills agent and broker at random and silences the link, then accounts for every message.

python -m benchmarks.kills [--kills 200] [--seed 0]
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.harness import finish, report
from tests.service.ordeal import ordeal


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for kill_broker in (False, True):
        with tempfile.TemporaryDirectory() as name:
            account = ordeal(Path(name), options.kills // 2, options.seed, kill_broker=kill_broker)
        events = ", ".join(f"{count} {what}" for what, count in account.events.items())
        print(f"{events}; {'one resend at the end' if kill_broker else 'no resend'}")
        print(f"  {account.issued} issued, {account.alarms} of them alarm messages")
        print(f"  {account.duplicates} duplicates, each under its first id")
        report("  missing", account.missing, at_most=0)
        report("  ids given to two messages", account.conflicting, at_most=0)
        report("  retained messages that are not the newest", account.stale_retained, at_most=0)
    finish()


if __name__ == "__main__":
    main()
