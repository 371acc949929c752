"""Recipes to start from: a folder each, with the files that the recipe needs."""

from pathlib import Path

from modelpress.errors import InputError
from modelpress.host.registry import suggest

TEMPLATES = (
    *("resnet", "checkpoint", "transformer", "edge", "pruning"),
    *("detection", "segmentation", "embeddings", "reranker", "tagging", "answering"),
    *("generation", "speech"),
)


def write_template(name: str, folder: Path) -> list[Path]:
    """Copy a template's files into `folder`, unless any of them is there already."""
    if name not in TEMPLATES:
        raise InputError(f"there is no template '{name}'. {suggest(name, TEMPLATES)}")
    sources = sorted(file for file in Path(__file__).with_name(name).iterdir() if file.is_file())
    for source in sources:
        if (folder / source.name).exists():
            raise InputError(f"{folder / source.name} exists. Move it, or start in another folder.")
    try:
        for source in sources:
            (folder / source.name).write_bytes(source.read_bytes())
    except OSError as error:
        raise InputError(f"cannot write {error.filename}: {error.strerror}.") from error
    return [folder / source.name for source in sources]
