"""A quantization scheme: asymmetric 6-bit weights."""

from modelpress.api import GridSpec, Scheme, hookimpl


@hookimpl
def modelpress_schemes() -> list[Scheme]:
    return [
        Scheme(
            name="sixbit",
            summary="6-bit weights with a zero point per output channel, and float activations.",
            weights=GridSpec(bits=6, symmetric=False),
        )
    ]
