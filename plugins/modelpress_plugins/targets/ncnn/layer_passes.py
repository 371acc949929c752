"""Passes over ncnn layers: remove dead ones, fuse, requantize, insert splits, and name."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from modelpress_plugins.targets.ncnn.layers import INT8_TERM, REQUANTIZED, Blob, Layer

_CONVOLUTIONS = ("Convolution", "ConvolutionDepthWise")
_TAKE_ACTIVATIONS = (*_CONVOLUTIONS, "Deconvolution", "DeconvolutionDepthWise", "InnerProduct")
_FUSED: dict[str, Callable[[dict[int, float]], tuple[int, list[float]]]] = {
    "ReLU": lambda params: (2, [params[0]]) if params.get(0) else (1, []),
    "Clip": lambda params: (3, [params[0], params[1]]),
    "Sigmoid": lambda _: (4, []),
    "Mish": lambda _: (5, []),
    "HardSwish": lambda params: (6, [params[0], params[1]]),
}
_ACTIVATION, _ACTIVATION_PARAMS = 9, 10
_AUXILIARY = ("Reshape", "MemoryData", "Split")


def finish(layers: Sequence[Layer], outputs: Sequence[Blob]) -> list[Layer]:
    """Afterwards a blob has a name if, and only if, it is in the network."""
    # Standing in for whoever reads the results, this layer keeps them alive and unfused.
    reader = Layer("Output", list(outputs), [])
    layers = _fuse_activations(_without_dead_layers([*layers, reader]))
    _requantize(layers)
    layers = _insert_splits(layers)
    _name_layers(layers)
    _name_blobs(layers, reader.inputs)
    return [layer for layer in layers if layer is not reader]


def _readers(layers: Sequence[Layer]) -> dict[Blob, list[Layer]]:
    readers = defaultdict(list)
    for layer in layers:
        for blob in layer.inputs:
            readers[blob].append(layer)
    return readers


def _without_dead_layers(layers: Sequence[Layer]) -> list[Layer]:
    needed: set[Blob] = set()
    kept = []
    for layer in reversed(layers):
        if layer.type in ("Input", "Output") or not needed.isdisjoint(layer.outputs):
            kept.append(layer)
            needed.update(layer.inputs)
    return kept[::-1]


def _fuse_activations(layers: Sequence[Layer]) -> list[Layer]:
    readers, fused = _readers(layers), set()
    for layer in layers:
        if layer.type in _TAKE_ACTIVATIONS and len(found := readers[layer.outputs[0]]) == 1:
            (activation,) = found
            if activation.type in _FUSED:
                code, settings = _FUSED[activation.type](activation.params)
                layer.params[_ACTIVATION] = code
                layer.params |= {_ACTIVATION_PARAMS: settings} if settings else {}
                layer.outputs = activation.outputs
                fused.add(activation)
    return [layer for layer in layers if layer not in fused]


def _requantize(layers: Sequence[Layer]) -> None:
    """A convolution that only int8 convolutions read hands them int8, at their scale."""
    readers = _readers(layers)
    for layer in filter(_is_int8_convolution, layers):
        found = readers[layer.outputs[0]]
        rounded = {reader.rounds for reader in found}
        if all(map(_is_int8_convolution, found)) and len(rounded) == 1:
            layer.params[INT8_TERM] += REQUANTIZED
            layer.outputs[0].rounded_as = found[0].rounds
            layer.weights.append(found[0].weights[-1])  # The reader's input scale.


def _is_int8_convolution(layer: Layer) -> bool:
    return layer.type in _CONVOLUTIONS and layer.rounds is not None


def _insert_splits(layers: Sequence[Layer]) -> list[Layer]:
    """A blob may have only one reader, and ncnn does not check."""
    readers, result = _readers(layers), []
    for layer in layers:
        result.append(layer)
        for blob in layer.outputs:
            found = readers[blob]
            is_both_ends = layer.type == "Input" and any(r.type == "Output" for r in found)
            if len(found) > 1 or is_both_ends:
                copies = [Blob(blob.layout) for _ in found]
                result.append(Layer("Split", [blob], copies, name=layer.name, module=layer.module))
                for reader, copy in zip(found, copies, strict=True):
                    reader.inputs[reader.inputs.index(blob)] = copy
    return result


def _name_layers(layers: Sequence[Layer]) -> None:
    """Of an operator's layers, the one that does its work gets its name."""
    by_operator = defaultdict(list)
    for layer in layers:
        by_operator[layer.name].append(layer)
    for operator, group in by_operator.items():
        stem = re.sub(r"[^\w.-]", "_", operator, flags=re.ASCII)
        main = max(group[::-1], key=lambda each: (each.type not in _AUXILIARY, bool(each.weights)))
        for index, layer in enumerate(group):
            layer.name = stem if layer is main else f"{stem}/{layer.type.lower()}_{index}"
    counts: Counter[str] = Counter()
    for layer in layers:
        counts[layer.name] += 1
        layer.name += f"/{counts[layer.name]}" * (counts[layer.name] > 1)


def _name_blobs(layers: Sequence[Layer], outputs: Sequence[Blob]) -> None:
    inputs = [layer.outputs[0] for layer in layers if layer.type == "Input"]
    for number, blob in enumerate(blob for layer in layers for blob in layer.outputs):
        blob.name = str(number)
    for prefix, ends in (("in", inputs), ("out", outputs)):
        for index, blob in enumerate(ends):
            blob.name = f"{prefix}{index}"
