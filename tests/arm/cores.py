"""Python on an ARM core: this machine's own if it has one, else a phone's, emulated by QEMU."""

import contextlib
import functools
import getpass
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from modelpress.files.atomic_writes import write_atomically

IS_NATIVE = platform.machine() in ("aarch64", "arm64")
CORES = ("native",) if IS_NATIVE else ("cortex-a76", "cortex-a53")
"""The A76 has fp16 arithmetic and dot products. The A53 has neither, but can store fp16."""

_PARTS = {"cortex-a76": "0xd0b", "cortex-a53": "0xd03"}
_DEBIAN_PACKAGES = ("python3-minimal", "libpython3-stdlib", "libstdc++6", "libgomp1")
_WHEELS = ("numpy", "ncnn", "ai-edge-litert")
"""Each in the version that is installed here."""
_WHEEL_PLATFORMS = ("manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 37)))


def obstacle() -> str | None:
    """Why this machine can run nothing on ARM, if so."""
    if IS_NATIVE:
        return None
    if sys.platform != "linux" or platform.freedesktop_os_release()["ID"] != "debian":
        return "emulating ARM needs Debian, whose mirrors also hold its arm64 packages"
    return None if _qemu() else "emulating ARM needs `apt install qemu-user-static`"


def python_on(core: str) -> list[str]:
    """The command that starts Python, with NumPy and the runtimes."""
    if core == "native":
        return [sys.executable]
    root = _root()
    settings = ["-E", f"PYTHONHOME={root / 'usr'}", "-E", f"PYTHONPATH={root / 'wheels'}"]
    # Without its compiled files, each start would spend most of its time compiling NumPy.
    settings += ["-U", "PYTHONDONTWRITEBYTECODE"]
    prefix = _with_cpuinfo(root, core)
    return [_qemu(), "-cpu", core, "-L", str(prefix), *settings, str(root / "usr/bin/python3")]


def _with_cpuinfo(root, core):
    """QEMU shows a program the host's /proc/cpuinfo, and LiteRT crashes on that of an x86 CPU."""
    prefix = root / core
    (prefix / "proc").mkdir(parents=True, exist_ok=True)
    for name in ("etc", "lib", "usr"):
        with contextlib.suppress(FileExistsError):
            (prefix / name).symlink_to(f"../{name}")
    facts = f"CPU implementer\t: 0x41\nCPU architecture: 8\nCPU part\t: {_PARTS[core]}\n"
    entries = (f"processor\t: {number}\n{facts}\n" for number in range(os.cpu_count()))
    write_atomically(prefix / "proc/cpuinfo", "".join(entries))
    return prefix


def _qemu():
    return shutil.which("qemu-aarch64-static") or shutil.which("qemu-aarch64")


@functools.cache
def _root():
    """A folder of arm64 programs and libraries, which is unpacked once and then kept."""
    wheels = [f"{name}=={version(name)}" for name in _WHEELS]
    key = hashlib.sha256(repr((_DEBIAN_PACKAGES, wheels)).encode()).hexdigest()[:12]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "modelpress-tests"
    root = cache / f"arm64-{key}"
    if not root.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            unfinished = Path(scratch, "root")
            _unpack_debian(Path(scratch, "apt"), unfinished)
            _install_wheels(wheels, unfinished)
            if not root.exists():  # Another process may have been quicker.
                unfinished.rename(root)
    return root


def _unpack_debian(state, root):
    """apt gets a state of its own, in which nothing is installed. It needs no privileges."""
    for folder in ("lists", "archives"):
        (state / folder / "partial").mkdir(parents=True)
    (state / "status").touch()
    settings = {
        "APT::Architecture": "arm64",
        "APT::Architectures": "arm64",
        "APT::Sandbox::User": getpass.getuser(),
        "Dir::State": state,
        "Dir::State::status": state / "status",
        "Dir::Cache": state,
    }
    apt = ["apt-get", *(f"-o{name}={value}" for name, value in settings.items())]
    _run(*apt, "update", "--error-on=any")
    _run(*apt, "install", "--download-only", "--no-install-recommends", "-y", *_DEBIAN_PACKAGES)
    for package in (state / "archives").glob("*.deb"):
        _run("dpkg-deb", "--extract", package, root)
    if not (root / "lib").exists():  # From Debian 13, packages leave this link to the system.
        (root / "lib").symlink_to("usr/lib")


def _install_wheels(wheels, root):
    python = (root / "usr/bin/python3").resolve().name.removeprefix("python")
    _run(
        *(sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile"),
        *("--only-binary=:all:", f"--python-version={python}", f"--target={root / 'wheels'}"),
        *(f"--platform={name}_aarch64" for name in _WHEEL_PLATFORMS),
        *wheels,
    )


def _run(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, f"{command[0]} failed:\n{result.stdout}{result.stderr}"
