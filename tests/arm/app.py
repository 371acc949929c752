"""Stands in for a phone app: runs builds in their bare runtimes, with every option at its default.

    python app.py JOB...

A job is a folder with `build`, a link to a build's folder, and `inputs-0.npz`, `inputs-1.npz` and
so on. It gets `outputs-0.npz` and so on, and then `done`. This script imports nothing of
modelpress, and knows of a build only what the manual tells an app's author.
"""

import json
import sys
from pathlib import Path

import numpy as np


def open_ncnn(folder, info):
    import ncnn

    net, details = ncnn.Net(), info["details"]
    assert net.load_param(str(folder / "model.ncnn.param")) == 0, "ncnn rejects the param file"
    assert net.load_model(str(folder / "model.ncnn.bin")) == 0, "ncnn rejects the bin file"

    def run_sample(inputs):
        with net.create_extractor() as extractor:
            for index, (array, feed) in enumerate(zip(inputs, details["inputs"], strict=True)):
                blob = array.reshape(-1, *array.shape[array.ndim - feed["rank"] + 1 :])
                blob = np.ascontiguousarray(blob, np.int32 if "vocabulary" in feed else np.float32)
                assert extractor.input(f"in{index}", ncnn.Mat(blob).clone()) == 0
            return [read(extractor, output) for output in details["outputs"]]

    def read(extractor, output):
        code, mat = extractor.extract(output["blob"])
        assert code == 0, f"ncnn fails with code {code}"
        blob, shape = np.array(mat), list(output["shape"])
        dynamic = [axis - len(shape) for axis, size in enumerate(shape) if size is None]
        for axis in dynamic:
            shape[axis] = -1 if axis == dynamic[0] else blob.shape[axis]
        # An integer would hide a NaN.
        dtype = output.get("dtype", "float32") if np.isfinite(blob).all() else "float32"
        return blob.reshape(shape).astype(dtype)

    def run(inputs):
        pairs = [(a, feed.get("batch_axis")) for a, feed in zip(inputs, details["inputs"])]  # noqa: B905
        count = next((array.shape[axis] for array, axis in pairs if axis is not None), 1)
        samples = [
            run_sample([array if axis is None else array.take([n], axis) for array, axis in pairs])
            for n in range(count)
        ]
        return [
            parts[0] if count == 1 else np.concatenate(parts, output["batch_axis"])
            for output, *parts in zip(details["outputs"], *samples, strict=True)
        ]

    return run


def open_litert(folder, info):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(folder / "model.tflite"))

    def run(inputs):
        tensors = interpreter.get_input_details()
        for tensor, array in zip(tensors, inputs, strict=True):
            if tuple(tensor["shape"]) != array.shape:
                interpreter.resize_tensor_input(tensor["index"], array.shape, strict=True)
        interpreter.allocate_tensors()
        for tensor, array in zip(tensors, inputs, strict=True):
            interpreter.set_tensor(tensor["index"], array.astype(tensor["dtype"]))
        interpreter.invoke()
        return [interpreter.get_tensor(out["index"]) for out in interpreter.get_output_details()]

    return run


OPENERS = {"ncnn": open_ncnn, "litert": open_litert}
"""By target: from a build's folder and its `build.json` to a function of a list of arrays."""


def do(job):
    info = json.loads((job / "build" / "build.json").read_text())
    run = OPENERS[info["target"]](job / "build", info)
    for file in sorted(job.glob("inputs-*.npz")):
        with np.load(file) as inputs:
            outputs = run(list(inputs.values()))
        np.savez(job / file.name.replace("inputs", "outputs"), *outputs)
    (job / "done").touch()


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        do(Path(argument))
