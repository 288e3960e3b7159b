"""The installer and the unit under a real systemd, in a container with no network.

    sudo python -m benchmarks.install [--suite bookworm|trixie]

Needs debootstrap, systemd-container and uv. Nothing is installed outside the container.
"""

import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import span
from deploy.build import build, seal
from tests.support import ROOT

PYTHONS = {"bookworm": "3.11", "trixie": "3.13"}
_UNIT = """[Unit]
Requires=multi-user.target
After=multi-user.target
SuccessAction=poweroff
FailureAction=poweroff
[Service]
Type=oneshot
WorkingDirectory=/trial
ExecStart=/trial/first/bin/python -m benchmarks.install_trial
StandardOutput=append:/trial/log
"""
# A private /run and a control group of its own let nspawn boot on a host without systemd.
_BOOT = """
mount -t tmpfs tmpfs /run
[ -e /sys/fs/cgroup/cgroup.procs ] || mount -t cgroup2 cgroup2 /sys/fs/cgroup
group=/sys/fs/cgroup/edge-agent-trial-$$
mkdir "$group"
trap 'find "$group" -depth -type d -delete' EXIT
SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 sh -c 'echo $$ >"$0/cgroup.procs"; exec "$@"' "$group" \
    timeout 1800 systemd-nspawn --register=no --keep-unit --private-network --console=pipe "$@"
"""


def bootstrap(root, suite, *options):
    """A minimal Debian, made once."""
    if not root.exists():
        partial = root.with_suffix(".part")
        shutil.rmtree(partial, ignore_errors=True)
        command = ["debootstrap", "--variant=minbase", *options, suite, partial]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        partial.rename(root)
    return root


def unpack(archive, folder):
    with tarfile.open(archive) as tar:
        tar.extractall(folder.parent, filter="tar")
    return (folder.parent / archive.name.removesuffix(".tar.gz")).rename(folder)


def _next_release(first, folder, version, broken=False):
    """The same installer as a later version. A broken one loads, but its service will not start."""
    shutil.copytree(first, folder, symlinks=True)
    old, rest = (folder / "TARGET").read_text().split(" ", 1)
    (folder / "TARGET").write_text(f"{version} {rest}")
    (package,) = folder.glob("lib/*/site-packages/edge_agent")
    (package / "__init__.py").write_text(
        (package / "__init__.py").read_text().replace(old, version)
    )
    if broken:
        (package / "cli/run.py").write_text("raise SystemExit(1)")
    seal(folder)


def main():
    parser = span.cache_option(__doc__)
    parser.add_argument("--suite", choices=PYTHONS, default="bookworm")
    options = parser.parse_args()
    bundle = span.train(options.cache, 16)
    packages = "--include=systemd,dbus,udev,python3,mosquitto"
    root = bootstrap(options.cache / options.suite, options.suite, packages)
    with tempfile.TemporaryDirectory(dir=options.cache) as name:
        trial = Path(name).absolute()
        first = unpack(build("amd64", PYTHONS[options.suite], trial), trial / "first")
        _next_release(first, trial / "second", "99.0.0")
        _next_release(first, trial / "broken", "99.0.1", broken=True)
        for folder in ("benchmarks", "tests"):
            shutil.copytree(ROOT / folder, trial / folder)
        shutil.copy(bundle, trial / "span.bundle")
        np.save(trial / "volts.npy", span.volts(900, damaged_from_s=180))
        (trial / "trial.service").write_text(_UNIT)
        (trial / "log").touch()
        arguments = [
            *("--directory", root.absolute(), "--ephemeral", "--boot", f"--bind={trial}:/trial"),
            f"--bind-ro={trial}/trial.service:/etc/systemd/system/trial.service",
            *("systemd.unit=trial.service", "systemd.mask=mosquitto.service"),
        ]
        with subprocess.Popen(["tail", "-f", f"--pid={os.getpid()}", trial / "log"]) as tail:
            command = ["unshare", "--mount", "sh", "-ec", _BOOT, "sh", *arguments]
            subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
            tail.terminate()
        raise SystemExit(0 if (trial / "passed").exists() else "the trial failed")


if __name__ == "__main__":
    main()
