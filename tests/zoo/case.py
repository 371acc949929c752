"""What a case is, and what it means for a build to match it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn

from modelpress.testing import import_graph, model_of

IMAGE = [1, 3, 9, 11]
CASES: dict[str, "Case"] = {}


@dataclass(eq=False)
class Case:
    name: str
    kind: str
    factory: Callable[[], nn.Module]
    inputs: list
    capture: str = "trace"
    dims: dict[str, int] = field(default_factory=dict)
    _graphs: dict = field(default_factory=dict, repr=False)

    def module(self):
        """A fresh eager module, the same every time."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            module = self.factory()
            for layer in module.modules():
                _give_statistics(layer)
        return module.eval()

    def model(self):
        """The source as a user would bring it: scripted already, if tracing cannot capture it."""
        module = self.module()
        if self.capture == "script":
            module = torch.jit.script(module)
        return model_of(module, self.inputs, self.dims)

    def graph(self, importer="torchscript"):
        """A copy of the imported and simplified graph."""
        if importer not in self._graphs:
            self._graphs[importer] = import_graph(self.model(), importer)
        return self._graphs[importer].copy()

    def trials(self):
        """Inputs other than the captured one: mean up, mean down, and other dynamic sizes."""
        model = model_of(self.module(), self.inputs, self.dims)
        first = {spec.shape[0] for spec in model.inputs if spec.shape}
        larger = {name: size + (1 if name in first else 3) for name, size in model.dims.items()}
        smaller = {name: 1 if name in first else size - 1 for name, size in model.dims.items()}
        plans = [(0.5, larger), (-0.5, smaller)] + ([(0.25, model.dims)] if model.dims else [])
        return [
            [
                np.asarray(array + shift, array.dtype) if array.dtype.kind == "f" else array
                for array in model.random_inputs(seed, dims)
            ]
            for seed, (shift, dims) in enumerate(plans, start=1)
        ]


def _give_statistics(layer):
    """Fresh normalization layers are the identity, which would hide a wrong fold."""
    if "Norm" not in type(layer).__name__:
        return
    for name, low, high in [
        ("running_mean", -0.8, 0.8),
        ("running_var", 0.3, 2.0),
        ("weight", 0.5, 1.5),
        ("bias", -0.5, 0.5),
    ]:
        if getattr(layer, name, None) is not None:
            nn.init.uniform_(getattr(layer, name), low, high)


def add(name, kind, factory, *inputs, capture="trace", dims=None):
    assert name not in CASES, name
    CASES[name] = Case(name, kind, factory, list(inputs or [IMAGE]), capture, dims or {})


def case(name, kind, *inputs, **settings):
    """Register a module class, or a function of the inputs, as a case."""

    def register(target):
        factory = target if isinstance(target, type) else lambda: Function(target)
        add(name, kind, factory, *inputs, **settings)
        return target

    return register


def variants(name, kind, layers, *inputs, **settings):
    """Register a model with one output for each of `layers()`, all reading the same input."""
    add(name, kind, lambda: SideBySide(layers()), *inputs, **settings)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


class SideBySide(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.branches = nn.ModuleList(layers)

    def forward(self, x):
        return tuple(branch(x) for branch in self.branches)


def max_error(actual, expected):
    """The largest absolute difference over the largest absolute expected value."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    if not (np.isfinite(actual).all() and np.isfinite(expected).all()):
        return np.inf
    return np.abs(actual - expected).max(initial=0) / (np.abs(expected).max(initial=0) or 1.0)


def assert_matches(run, case, tolerance=1e-5, source=None):
    """Check `run(*arrays) -> list of arrays` against eager PyTorch on every trial.

    Float32 builds reach 2e-6, and the rest is room for other CPUs' orders of summation.
    """
    source = source or model_of(case.module(), case.inputs, case.dims)
    for trial, inputs in enumerate(case.trials()):
        expected = source.run(inputs)
        actual = [np.asarray(output) for output in run(*(array.copy() for array in inputs))]
        where = f"{case.name}, trial {trial}"
        assert len(actual) == len(expected), f"{where}: {len(actual)} of {len(expected)} outputs"
        faults = []
        for index, (got, want) in enumerate(zip(actual, expected, strict=True)):
            if (got.dtype, got.shape) != (want.dtype, want.shape):
                faults.append(
                    f"output {index} is {got.dtype}{got.shape}, not {want.dtype}{want.shape}"
                )
            elif not (error := max_error(got, want)) <= tolerance:
                faults.append(f"output {index} has max_error {error:.3g}")
        assert not faults, f"{where}: " + "; ".join(faults)
