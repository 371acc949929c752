"""Filling in the templates."""

import os
import shutil
from importlib import resources
from pathlib import Path
from string import Template

from modelpress.errors import InputError
from modelpress.host.registry import API_VERSION, GROUP_PREFIX
from modelpress.scaffold.names import check_free, check_safe, module_of

FILES = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "gitignore": ".gitignore",
    "declarations.py": "src/$module/__init__.py",
    "stage.py": "src/$module/stage.py",
    "test.py": "tests/test_$module.py",
    "recipe.yaml": "recipe.yaml",
    "model.py": "example/model.py",
}
"""Where each template goes."""

_NOT_TEXT_IN_YAML = {"null", "true", "false", "yes", "no", "on", "off", "y", "n"}


def create_plugin(name: str, parent: Path) -> Path:
    """Make the folder `name` in `parent`: an installable package with the stage `name`."""
    check_safe(name)
    folder = parent / name
    if os.path.lexists(folder):
        raise InputError(f"{folder} exists already. Remove it, or choose another name.")
    check_free(name)
    try:
        folder.mkdir()
        try:
            _fill(folder, name)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
    except OSError as error:
        raise InputError(
            f"cannot create {folder}: {error.strerror}. Work in a folder that you can write to."
        ) from error
    return folder


def _fill(folder: Path, name: str) -> None:
    words = {
        "name": name,
        "yaml_name": f'"{name}"' if name.lower() in _NOT_TEXT_IN_YAML else name,
        "module": module_of(name),
        "group": GROUP_PREFIX + API_VERSION,
    }
    templates = resources.files(__package__) / "templates"
    for template, destination in FILES.items():
        path = folder / Template(destination).substitute(words)
        path.parent.mkdir(parents=True, exist_ok=True)
        text = (templates / f"{template}.in").read_text(encoding="utf-8")
        path.write_text(Template(text).substitute(words), encoding="utf-8")
