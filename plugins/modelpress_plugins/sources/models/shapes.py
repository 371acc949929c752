"""Reconciling the shapes that a model was published with and those that the recipe asks for."""

from collections.abc import Sequence

from modelpress.api import ModelOptions


def sizes_of_dynamic_dims(options: ModelOptions, usual: Sequence[Sequence[int]]) -> dict[str, int]:
    """For each dimension that the recipe makes dynamic, the size that usually stands there."""
    sizes: dict[str, int] = {}
    for spec, shape in zip(options.inputs or (), usual, strict=False):
        if len(spec.shape) == len(shape):
            for dim, size in zip(spec.shape, shape, strict=True):
                if isinstance(dim, str):
                    # Captured at 1, a dimension would be taken for a constant.
                    sizes.setdefault(dim, max(size, 2))
    return sizes


def image_size(options: ModelOptions, usual: tuple[int, int]) -> tuple[int, int]:
    """The height and width of the images that the model will be given."""
    if not options.inputs or len(options.inputs[0].shape) != 4:
        return usual
    height, width = (
        dim if isinstance(dim, int) else options.dims.get(str(dim), size)
        for dim, size in zip(options.inputs[0].shape[2:], usual, strict=True)
    )
    return height, width
