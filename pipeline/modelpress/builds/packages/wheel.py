"""A build and its serving code as a wheel."""

import filecmp
import re
import shutil
import sysconfig
import tempfile
from collections.abc import Iterable
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any

from hatchling.builders.wheel import WheelBuilder

from modelpress.builds.packages.code_folder import TEMPLATES
from modelpress.builds.packages.importer import CODE
from modelpress.builds.packages.names import check_name, checked_version
from modelpress.builds.packages.package import Package, write_package
from modelpress.errors import InputError
from modelpress.files.atomic_writes import flush, replacing
from modelpress.files.hashes import files_in
from modelpress.serving.build_info import BuildInfo

_MACHINE_CODE = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
"""How libraries start on Linux and macOS."""


def write_wheel(
    build: Path, name: str, out: Path, version: str | None = None
) -> tuple[Path, Package]:
    """Write the wheel into the folder `out`. The same build and code give the same bytes.

    The default version holds their hash, since pip skips a wheel whose version it has installed.
    """
    check_name(name)
    version = None if version is None else checked_version(version)
    if out.resolve().is_relative_to(build.resolve()):
        raise InputError(f"{out} is in the build that is to be packaged. Choose another --out.")
    info = BuildInfo.read(build)
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, name)
            package = write_package(build, folder)
            _add_load(folder)
            files = {path: path.relative_to(scratch) for path in files_in(folder)}
            files |= {p: Path(name, "build", p.relative_to(build)) for p in files_in(build)}
            project = {
                "name": name,
                "version": version or f"0+{package.digest[:12]}",
                "description": f"A model for {info.target} in {info.precision}, from modelpress.",
                "requires-python": package.python,
                "dependencies": package.requirements,
            }
            return _publish(_build(Path(scratch), project, files), out), package
    except OSError as error:
        cause = "it is a file" if out.is_file() else str(error)
        raise InputError(
            f"cannot write a wheel into {out}: {cause}. Choose another --out."
        ) from error


def _add_load(folder: Path) -> None:
    if list((folder / CODE).glob(folder.name)) or (folder / CODE / f"{folder.name}.py").exists():
        raise InputError(f"the serving code has a module '{folder.name}'. Choose another --name.")
    with (folder / "__init__.py").open("ab") as file:
        file.write((TEMPLATES / "load.py.in").read_bytes())


def _build(root: Path, project: dict[str, Any], files: dict[Path, Path]) -> Path:
    included = {str(source.absolute()): path.as_posix() for source, path in files.items()}
    target = {"force-include": included, "bypass-selection": True}
    config = {"project": project, "tool": {"hatch": {"build": {"targets": {"wheel": target}}}}}
    platform = _platform_of(files)

    class Builder(WheelBuilder):
        def get_default_build_data(self) -> dict[str, Any]:
            return super().get_default_build_data() | platform

    (wheel,) = Builder(str(root), config=config).build(
        directory=str(root / ".dist"), versions=["standard"]
    )
    return Path(wheel)


def _platform_of(files: Iterable[Path]) -> dict[str, Any]:
    """Machine code ties a wheel to this platform, and an extension module to this Python."""
    compiled = [path for path in files if _is_machine_code(path)]
    if any(path.name.endswith(EXTENSION_SUFFIXES[0]) for path in compiled):
        return {"pure_python": False, "infer_tag": True}
    tag = f"py3-none-{re.sub(r'[-.]', '_', sysconfig.get_platform())}"
    return {"pure_python": False, "tag": tag} if compiled else {"tag": "py3-none-any"}


def _is_machine_code(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in _MACHINE_CODE


def _publish(wheel: Path, out: Path) -> Path:
    path = out / wheel.name
    if not path.exists():
        with replacing(path) as draft:
            shutil.move(wheel, draft)
            flush(draft)
    elif not filecmp.cmp(wheel, path, shallow=False):
        raise InputError(
            f"{path} exists and has other contents. Give another --version, or remove it."
        )
    return path
