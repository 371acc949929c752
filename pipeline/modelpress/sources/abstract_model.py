"""The model protocol: what the host and the stages need of a source, whatever runs it."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from modelpress.errors import InputError
from modelpress.ir.types import Array
from modelpress.ops.devices import exact_float32, torch_device
from modelpress.serving.decoding import Step
from modelpress.serving.specs import Preprocess, TensorSpec
from modelpress.sources.code import Code
from modelpress.sources.example import variant
from modelpress.sources.samples import arrays_digest

if TYPE_CHECKING:
    import torch

_EMPTY: Mapping[str, Any] = MappingProxyType({})


class AbstractModel(ABC):
    """What a model source returns, and every build is compared with. `Model` is PyTorch's.

    A subclass sets `inputs` and writes `run` and `weights_digest`; the rest has defaults. Stages
    get a shallow copy, in which the recipe's `ModelOptions` override the attributes that they set.
    """

    kind: ClassVar[str] = "another kind of model"
    """What messages call it, such as "an ONNX file"."""
    importer: ClassVar[str | None] = None
    """The stage that imports this kind, which messages then offer."""
    selects_outputs: ClassVar[bool] = False
    """Whether it takes a recipe's `model.outputs`, as the attribute `outputs`. `run` and its
    importer must then give just those."""

    inputs: Sequence[TensorSpec] = ()
    """What `run` takes, in order."""
    dims: Mapping[str, int] = _EMPTY
    """The size at which to capture each dynamic dimension. The host fills in those left out."""
    preprocess: Preprocess | Code | None = None
    """How a raw sample becomes the inputs."""
    labels: Sequence[str] | None = None
    """The class names, in order."""
    tokenize: Callable[[Sequence[str]], Sequence[Array]] | None = None
    """For a text model: from sentences to one padded array per input."""
    integer_limits: Mapping[str, int] = _EMPTY
    """By input name, the bound below which random integers are valid. Default: 2."""
    example: Sequence[Array] | None = None
    """One array per input that the model accepts, if random ones do not suit it."""
    notes: Sequence[str] = ()
    """What the user should know about the model as it was opened. Each is shown as a warning."""
    task: Any = None
    """What the inputs and outputs mean, if that is known: written as a recipe's `model.task`."""
    parts: Mapping[str, AbstractModel] = _EMPTY
    """By name, the models that `run` calls, if each is to be a graph of its own."""
    state: Mapping[str, int] = _EMPTY
    """By input name, the position of the output that feeds it in the next call, as in a key-value
    cache. The caller passes it on: `run`, the graph and the builds keep nothing."""

    @abstractmethod
    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs, as new arrays, for one array per input. It must not change those."""

    @abstractmethod
    def weights_digest(self) -> str:
        """A hash of the weights, which keys the cache and names the source in each build."""

    def behaviour(self) -> tuple[str, bool]:
        """A hash of what else decides the outputs, and whether that hash may miss a branch.

        If it may, every run imports the model, and keys later stages on the graph as well. The
        default hashes the outputs for one input, and so says that it may.
        """
        return arrays_digest(self.run(self.random_inputs())), True

    def decoder(self, given: Sequence[Array]) -> Step | None:
        """For a model that generates: start a sequence in its own cache. `given` are its encoder's
        inputs. With None, each step calls `run` on the whole sequence."""
        return None

    def set_threads(self, count: int) -> None:
        """Compute on this many threads from now on. Called only in a worker that times it."""
        raise InputError(
            f"{type(self).__name__} cannot be timed, as it has no set_threads() to give it the "
            "same threads as the builds. Add that method, or remove the stage."
        )

    def timed_call(self, inputs: Sequence[Array]) -> Callable[[], Any]:
        """The call to time, with any conversion of the inputs already done."""
        return functools.partial(self.run, inputs)

    def observe_layers(self, inputs: Sequence[Array], observe: Callable[[Array], None]) -> bool:
        """Run, passing `observe` each layer's inputs and outputs, or return False if it cannot."""
        return False

    def weight_sizes(self) -> Mapping[str, int]:
        """Each weight's number of elements, as far as known, by its `Value.parameter`."""
        return {}

    def on_device(self, device: torch.device) -> Callable[[Sequence[Any]], list[torch.Tensor]]:
        """`run` for torch tensors on a device, to train against. The default goes through NumPy."""
        import torch

        def run(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
            outputs = self.run([tensor.contiguous().numpy(force=True) for tensor in tensors])
            return [torch.tensor(array, device=device) for array in outputs]

        return run

    def run_on(self, device: Any) -> Callable[[Sequence[Array]], list[Array]]:
        """`run`, computed on a torch device."""
        if device == "cpu":
            return self.run
        import torch

        run = self.on_device(device := torch_device(device))

        def on_arrays(inputs: Sequence[Array]) -> list[Array]:
            with torch.no_grad(), exact_float32(device):
                outputs = run([torch.tensor(array).to(device) for array in inputs])
            return [tensor.cpu().numpy() for tensor in outputs]

        return on_arrays

    def random_inputs(self, seed: int = 0, dims: Mapping[str, int] | None = None) -> list[Array]:
        """Seeded inputs, with dynamic dimensions at `dims` or else at their captured sizes.

        With an `example`, they are that at the seed 0, and that with a little noise at others.
        """
        rng, sizes = np.random.default_rng(seed), {**self.dims, **(dims or {})}
        arrays = []
        for position, spec in enumerate(self.inputs):
            shape = [dim if isinstance(dim, int) else sizes[str(dim)] for dim in spec.shape]
            if self.example is not None:
                array = variant(self.example[position], shape, rng if seed else None)
            elif spec.dtype.startswith("float"):
                array = rng.standard_normal(shape)
            else:
                array = rng.integers(0, (self.integer_limits or {}).get(spec.name, 2), shape)
                if array.ndim:
                    # If this is a mask, no row may be all zero: attention is undefined there.
                    array[..., 0] = np.maximum(array[..., 0], 1)
            arrays.append(np.asarray(array, dtype=spec.dtype))
        return arrays

    @classmethod
    def require(cls, model: AbstractModel) -> Self:
        """`model`, for a stage that reads only this class. Another raises `InputError`."""
        if not isinstance(model, cls):
            other = f"Import it with `uses: {model.importer}`." if model.importer else None
            raise InputError(
                f"this stage reads only {cls.kind}, and the source gave {model.kind} "
                f"({type(model).__name__}). "
                + (other or "Use a stage for that kind: `deploy plugins` lists them.")
            )
        return model
