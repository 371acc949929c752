"""The metric `snr_db`: how far a build's error lies below the source's output."""

import numpy as np

from modelpress.api import Array, Metric, Rows, hookimpl


@hookimpl
def modelpress_metrics() -> list[Metric]:
    return [
        Metric(
            name="snr_db",
            summary="The signal-to-noise ratio of a build's output.",
            better="higher",
            unit="dB",
            measure="modelpress_metric:snr_db",
            title="SNR",
            decimals=1,
        )
    ]


def snr_db(rows: Rows) -> Array:
    signal, noise = (
        # A build that is exact would have an infinite ratio, which is a miss.
        np.square(array, dtype=np.float64).reshape(len(array), -1).sum(1) + 1e-20
        for array in (rows.source, rows.output - rows.source)
    )
    return 10 * np.log10(signal / noise)
