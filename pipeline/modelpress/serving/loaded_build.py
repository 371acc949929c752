"""A build in its runtime, behind checks of its files and inputs."""

import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from modelpress.cpu import int8_saturates
from modelpress.errors import InputError, describe
from modelpress.serving.build_info import BuildInfo
from modelpress.serving.checksums import verify_checksums
from modelpress.serving.decoding import (
    Decoding,
    Step,
    check_tokens,
    checked,
    logits_of,
    recomputing,
)
from modelpress.serving.forking import protect_from_fork
from modelpress.serving.prediction import Handler, predict
from modelpress.serving.specs import Array

_BAD_INDEX = re.compile(
    r"(?<!list )(?<!tuple )\bind(ex|ices)\b.*(out of (data )?(range|bounds)|not in the valid range)"
    r"|out of range value in index",
    re.IGNORECASE,
)
"""How runtimes word an index outside its table. They share no class for it."""


class LoadedBuild:
    """A build in its runtime. Call it with NumPy arrays; it returns a list of them."""

    def __init__(
        self,
        folder: Path,
        verify: bool,
        start: Callable[[BuildInfo], Any],
        task: Callable[[BuildInfo, Mapping[str, Any]], Handler],
    ) -> None:
        """`start(info)` loads the build in its runtime, and `task(info, options)` its task."""
        self._task = task
        self.folder = folder
        """The build's folder."""
        self.info = BuildInfo.read(folder)
        """Its `build.json`."""
        if verify:
            verify_checksums(folder, self.info.checksums)
        if "vnni" in self.info.assumes and int8_saturates():
            warnings.warn(
                f"{folder} was quantized with `portable: false` and assumes a CPU with VNNI. "
                "Without it, sums saturate and accuracy drops. Build it with `portable: true`.",
                RuntimeWarning,
                stacklevel=3,
            )
        target = self.info.target
        try:
            self._run: Callable[..., Sequence[Array]] = start(self.info)
        except InputError:
            raise
        except ImportError as error:
            raise InputError(
                f"{target} cannot load {folder} ({describe(error)}). Install what is missing."
            ) from error
        except Exception as error:  # Runtimes share no base class for a damaged file.
            raise InputError(
                f"{target} cannot load {folder} ({describe(error)}). Build it again."
            ) from error
        protect_from_fork(self, target, self._run)

    @property
    def route(self) -> str | None:
        """How the runtime runs it here, and why. None if the runtime does not say."""
        route = getattr(self._run, "route", None)
        return route if isinstance(route, str) else None

    def __call__(self, *inputs: Any) -> list[Array]:
        """Run it on one array for each input. Inputs that do not fit raise `InputError`."""
        arrays = self._checked(inputs)
        try:
            outputs = list(self._run(*arrays))
        except Exception as error:
            cause: BaseException = error
            while cause.__cause__ is not None:
                cause = cause.__cause__
            if isinstance(cause, InputError) or not _BAD_INDEX.search(str(cause)):
                raise
            raise InputError(
                f"an input of {self.folder} leads to an index outside its table "
                f"({describe(cause):.300}). Check the input's values and length."
            ) from error
        if (checks := self.info.input_checks).narrowed:
            named = {spec.name: x for spec, x in zip(self.info.inputs, arrays, strict=True)}
            checks.check_rounding(self.folder, named, outputs)
        return outputs

    def predict(self, inputs: Any, *, batch_size: int | None = None, **options: Any) -> Any:
        """The task's result for one input or, for a list of inputs, a list in the same order.

        An input is an image (a path, bytes or a PIL image), a text, a tuple of two texts, a
        list of chat messages or a sound. `options` replace those of the recipe's `model.task`
        for this call.
        """
        task = self.task(**options)
        is_one = task.is_one(inputs)
        items = [inputs] if is_one else list(inputs)
        if task.generates:
            results = [task.generate(self, task.read(item)) for item in items]
        else:
            results = predict(task, self, items, batch_size)
        return results[0] if is_one else results

    def stream(self, input: Any, **options: Any) -> Iterator[Any]:
        """What `predict` gives for one input, in pieces as they are generated."""
        task = self.task(**options)
        return task.stream(self, task.read(input))

    def logits(self, tokens: Sequence[int], *given: Any) -> Array:
        """For each token, the next one's logits: [tokens, vocabulary].

        `given` are the inputs of the model's encoder, if it has one, as a batch of one.
        """
        decoding, specs = self._decoding, self.info.inputs
        check_tokens(tokens, 0, decoding.context, self._vocabulary)
        if len(given) != len(wanted := [spec.name for spec in decoding.given(specs, specs)]):
            raise InputError(f"after the tokens, {self.folder} takes the inputs {wanted}.")
        return logits_of(self, specs, decoding, list(map(np.asarray, given)), tokens)

    def decoder(self, inputs: Sequence[Any] = ()) -> Step:
        """Start a sequence: the result takes its next tokens, and gives the logits after them.

        An encoder-decoder needs `inputs`, a batch of one, whose own tokens are ignored.
        """
        decoding, specs = self._decoding, self.info.inputs
        start = getattr(self._run, "decoder", None)
        given = decoding.given(specs, specs)
        if given and (len(inputs) != len(specs) or any(len(x) != 1 for x in inputs)):
            raise InputError(f"{self.folder} decodes from its {len(specs)} inputs, a row of each.")
        if given and start:
            inputs = self._checked(inputs)
        arrays = decoding.given(specs, inputs) if given else []
        step = start(*arrays) if start else recomputing(self, specs, decoding, arrays)
        return checked(step, decoding.context, self._vocabulary)

    @cached_property
    def _decoding(self) -> Decoding:
        decoding = self.task().decoding if self.info.task else None
        if decoding is None:
            raise InputError(
                f"{self.folder} does not generate tokens. Build it from a model that has a task "
                "such as text-generation."
            )
        return decoding

    @property
    def _vocabulary(self) -> int:
        return int(self.info.outputs[0].shape[-1] or 0)

    def task(self, /, **options: Any) -> Handler:
        """The handler that `predict` uses. Raises `InputError` if the build cannot predict."""
        return self._task(self.info, options)

    def _checked(self, inputs: Sequence[Any]) -> list[Array]:
        """Refuse what the build was not made for: some runtimes would return numbers anyway."""
        specs = self.info.inputs
        if len(inputs) != len(specs):
            names = ", ".join(spec.name for spec in specs)
            raise InputError(
                f"{self.folder} takes {len(specs)} inputs ({names}), not {len(inputs)}."
            )
        arrays = []
        sizes: dict[Any, int] = {}
        for spec, array in zip(specs, map(np.asarray, inputs), strict=True):
            if array.ndim != len(spec.shape) or any(
                size != (dim if isinstance(dim, int) else sizes.setdefault(dim, size))
                for dim, size in zip(spec.shape, array.shape, strict=True)
            ):
                raise InputError(
                    f"the input '{spec.name}' of {self.folder} has the shape {list(spec.shape)}, "
                    f"not {list(array.shape)}. For other sizes, name a dynamic dimension in the "
                    "recipe's model.inputs."
                )
            if array.dtype.kind != np.dtype(spec.dtype).kind:
                raise InputError(
                    f"the input '{spec.name}' of {self.folder} is {spec.dtype}, not {array.dtype}. "
                    "Preprocess it as build.json says."
                )
            arrays.append(np.asarray(array, dtype=spec.dtype, order="C"))
        named = {spec.name: array for spec, array in zip(specs, arrays, strict=True)}
        self.info.input_checks.check(self.folder, named, sizes)
        return arrays
