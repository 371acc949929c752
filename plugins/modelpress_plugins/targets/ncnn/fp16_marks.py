"""Marking the layers that must compute in float32 where ncnn's default is fp16, as on ARM.

A mark turns off the net's fp16 options for one layer. But those options also tell ncnn to widen
an fp16 blob for a layer that wants float32, so a marked layer would read fp16 as if it were
float32, and run past the blob's end. A marked layer may thus read only what an input, a constant
or another marked layer gives. Any other blob first passes an unmarked Dropout, which changes
nothing, and has no fp16 kernel on ARM: ncnn widens the blob for it.
"""

from collections.abc import Collection, Sequence

from modelpress_plugins.targets.ncnn.layers import FEATURE_MASK, NO_FP16, SOURCES, Blob, Layer


def with_marks(layers: Sequence[Layer], in_float32: Collection[Layer]) -> list[Layer]:
    """The finished layers, with the marks and the layers that those need. Blobs keep names."""
    may_be_fp16: set[Blob] = set()
    int8: set[Blob] = set()
    result = []
    for layer in layers:
        if layer.type == "Split" and layer.inputs[0] in int8:
            int8.update(layer.outputs)
        int8.update(blob for blob in layer.outputs if blob.rounded_as)
        if layer.type in SOURCES:
            pass
        elif layer in in_float32:
            layer.params[FEATURE_MASK] = layer.params.get(FEATURE_MASK, 0) | NO_FP16
            for index, blob in enumerate(layer.inputs):
                if blob in may_be_fp16:
                    layer.inputs[index] = wide = Blob(blob.layout, f"{blob.name}_fp32")
                    name = f"{layer.name}/widen_{index}"
                    result.append(Layer("Dropout", [blob], [wide], name=name, module=layer.module))
        else:
            may_be_fp16.update(blob for blob in layer.outputs if blob not in int8)
        result.append(layer)
    return result
