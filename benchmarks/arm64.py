"""Installs the arm64 installer in an emulated Debian, and compares its verdicts with x86's.

    sudo python -m benchmarks.arm64

Needs debootstrap, qemu-user-static, uv, and Linux 6.7 or later, which lets a namespace register
the emulator for itself alone. It checks results only: emulation says nothing about speed.
"""

import os
import subprocess
import tempfile
from pathlib import Path

from benchmarks import agreement, span
from benchmarks.harness import finish
from benchmarks.install import bootstrap, unpack
from deploy.build import build

_ENTER = """
mount -t binfmt_misc binfmt_misc /proc/sys/fs/binfmt_misc
cat /usr/lib/binfmt.d/qemu-aarch64.conf >/proc/sys/fs/binfmt_misc/register
QEMU_CPU=cortex-a72 exec chroot "$0" "$@"
"""
# LiteRT crashes if this describes the host's processor.
_PI_4_CORE = (
    "processor\t: {}\nFeatures\t: fp asimd evtstrm crc32 cpuid\nCPU implementer\t: 0x41\n"
    "CPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: 0xd08\nCPU revision\t: 3\n\n"
)


def emulated(root, *command):
    """Run a command in ``root``, and return what it prints."""
    # The shell waits for its identity, without which it could not mount.
    waiting = ["sh", "-c", 'echo; read -r _; exec sh -ec "$@"', "sh", _ENTER, root, *command]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "--user", "--mount", *waiting], **pipes, bufsize=0) as child:
        child.stdout.readline()
        for table in ("uid_map", "gid_map"):
            Path(f"/proc/{child.pid}/{table}").write_text("0 0 65536")
        printed = child.communicate(b"\n")[0].decode()
    assert child.returncode == 0, printed
    return printed


def main():
    parser = span.cache_option(__doc__)
    cache = parser.parse_args().cache.absolute()
    bundle = span.train(cache, 16)
    options = ("--foreign", "--arch=arm64", "--include=python3,systemd")
    base = bootstrap(cache / "bookworm-arm64", "bookworm", *options)
    if (base / "debootstrap").exists():
        emulated(base, "env", "container=lxc", "/debootstrap/debootstrap", "--second-stage")
    with tempfile.TemporaryDirectory(dir=cache) as name:
        root = Path(name, "root")
        subprocess.run(["cp", "-a", base, root], check=True)
        (root / "proc/cpuinfo").write_text("".join(map(_PI_4_CORE.format, range(os.cpu_count()))))
        unpack(build("arm64", "3.11", Path(name)), root / "installer")
        print(emulated(root, "/installer/install.sh"), end="")
        python = ["/opt/edge-agent/current/bin/python", "-c"]
        print(emulated(root, *python, "import platform; print(platform.machine())"), end="")
        emulated(root, *python, "import edge_agent.sources.mcc, nidaqmx._grpc_interpreter")

        replay, x86 = agreement.prepare(root, bundle)
        agreement.compare(x86, emulated(root, "/usr/local/bin/edge-agent", *replay))
    finish()


if __name__ == "__main__":
    main()
