"""The `Scheme` declaration: a way to quantize, as data."""

from dataclasses import dataclass

from modelpress.host.declarations import Declaration


@dataclass(frozen=True, kw_only=True)
class GridSpec:
    """The kind of integers that weights or activations are rounded to."""

    bits: int = 8
    """From 2 to 8."""
    symmetric: bool = True
    """If not, each scale has a zero point, so that the integers span just the values' range."""
    group_size: int | None = None
    """How many inputs of a linear layer share a scale; all, if they do not divide by this.

    Without it, weights have a scale per output channel. Activations have one per tensor if they are
    calibrated, and one per token if not.
    """

    def __post_init__(self) -> None:
        if not isinstance(self.bits, int) or not 2 <= self.bits <= 8:
            raise ValueError(f"a grid's bits must be an integer from 2 to 8, not {self.bits!r}")
        size = self.group_size
        if size is not None and (not isinstance(size, int) or size < 1):
            raise ValueError(f"a grid's group_size must be a positive integer, not {size!r}")

    @property
    def bounds(self) -> tuple[int, int]:
        """The lowest and highest integer of a weight. Symmetric int8 leaves out -128."""
        high = 2 ** (self.bits - 1) - 1
        return (-high if self.bits == 8 and self.symmetric else -high - 1), high


@dataclass(frozen=True, kw_only=True)
class Scheme(Declaration):
    """A way to quantize. `quantize` takes it by its name, and targets by its other fields."""

    weights: GridSpec = GridSpec()
    """The grid of the weights of convolutions and linear layers."""
    activations: GridSpec | None = None
    """The grid that such a layer rounds its input to. None: it computes in float."""
    static: bool = False
    """Whether the ranges of activations are calibrated. If not, each call finds them anew."""
    rounds_results: bool = False
    """Whether quantizers stand after convolutions too, so that integers pass between layers."""
    folds_zero_points: bool = False
    """Whether a rectified input gets all 255 steps of symmetric int8 wherever `fold_zero_points`
    can move its zero point into biases."""
    integer_only: bool = False
    """In place of `rounds_results`: whether layers can give nothing but signed int8, as in LiteRT.
    Every layer's result is then rounded, also before an activation, a gate or an output."""

    def __post_init__(self) -> None:
        if not isinstance(self.weights, GridSpec):
            fault = "needs a GridSpec for `weights`"
        elif not isinstance(self.activations, GridSpec | None):
            fault = "needs a GridSpec or None for `activations`"
        elif self.static and (self.activations is None or self.activations.group_size):
            fault = "is static, so it needs `activations`, without a group_size"
        elif self.rounds_results and not self.static:
            fault = "rounds results, which needs calibrated ranges. Set `static`"
        elif self.folds_zero_points and (
            self.activations != GridSpec() or not self.static or self.rounds_results
        ):
            fault = "folds zero points, which needs static symmetric int8 without `rounds_results`"
        elif self.integer_only and (
            self.activations != GridSpec(symmetric=False) or not self.static or self.rounds_results
        ):
            fault = "is integer-only, which needs static asymmetric int8 without `rounds_results`"
        else:
            return
        raise ValueError(f"the scheme '{self.name}' {fault}")

    @property
    def dynamic(self) -> bool:
        """Whether activations are rounded by ranges that are found at run time."""
        return self.activations is not None and not self.static

    @property
    def saturates(self) -> bool:
        """Whether two products can overflow the 16 bits in which x86 without VNNI adds them.

        That takes uint8 activations, and weights that can lie over 64 steps from zero.
        """
        inputs, weights = self.activations, self.weights
        is_uint8 = inputs is not None and inputs.bits == 8 and not inputs.symmetric
        return is_uint8 and not self.integer_only and weights.bits > (7 if weights.symmetric else 6)
