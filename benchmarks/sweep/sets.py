"""The sets of architectures. A name outside `classics` starts with its set, as `timm/beit`."""

from benchmarks.sweep import classics, timm_families, transformers_models
from benchmarks.sweep.architectures import Architecture

SETS = {
    "classics": classics.architectures,
    "timm": timm_families.architectures,
    "transformers": transformers_models.architectures,
}


def architecture(name: str) -> Architecture:
    return SETS[name.rpartition("/")[0] or "classics"]()[name]
