"""ONNX's own backend node tests, through `onnx-import`, then the executor and each target.

python -m benchmarks.onnx_nodes [--routes executor onnx ...] [--match REGEX] [--every N] [--verbose]

It takes the tests whose inputs and outputs are tensors of floats, integers and booleans, as they
stand, and exits with 1 if any gives a wrong result or fails without naming its cause.
"""

import argparse
import functools
import json
import re
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

import modelpress
from modelpress.api import InputError, Stage, StageError, Worker, describe, execute, write_build
from modelpress.host.registry import registry
from modelpress.testing import import_graph
from modelpress_plugins.sources.models.onnx_file import OnnxFile
from tests.fork_server import fork_workers

EXECUTOR = "executor"
FAULTS = ("wrong", "failed")
"""`failed` is a crash, or an error other than a refusal of the model or of its inputs."""
AS_ITS_SOURCE = "as ONNX Runtime"
"""The result is not what the test expects, and it is what the source's truth gives."""
TIPPED = "tipped a tie"
"""The test rounds a number that lies on a half, and the build's integer is the other neighbour."""
OUTCOMES = ("right", AS_ITS_SOURCE, TIPPED, "refused", *FAULTS)

TOLERANCES = {"float16": 4e-3, "float32": 1e-5, "float64": 1e-5}
"""As a share of the largest expected value, beside each test's own. Those are relative to each
element, and so leave no room for a sum that cancels."""


def routes():
    return [EXECUTOR, *(s.name for s in registry().declared(Stage) if s.gives == "build")]


@functools.cache
def node_tests():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return [case for case in collect_testcases(None) if _has_plain_tensors(case.model.graph)]


def _has_plain_tensors(graph):
    types = [value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)]
    names = [onnx.TensorProto.DataType.Name(type) for type in types]
    return all(re.fullmatch(r"FLOAT|FLOAT16|DOUBLE|BOOL|U?INT(8|16|32|64)", name) for name in names)


def _arrays(items):
    convert = onnx.numpy_helper.to_array
    return [convert(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in items]


def difference(actual, expected, case):
    if len(actual) != len(expected):
        return f"{len(actual)} outputs instead of {len(expected)}"
    for got, want in zip(actual, expected, strict=True):
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            return f"{got.dtype}{list(got.shape)} instead of {want.dtype}{list(want.shape)}"
        same = got == want
        if want.dtype.kind == "f":
            largest = float(np.abs(want[np.isfinite(want)]).max(initial=0))
            atol = case.atol + TOLERANCES[want.dtype.name] * largest
            same = np.isclose(
                got.astype(float), want.astype(float), case.rtol, atol, equal_nan=True
            )
        if not same.all():
            return f"{got[~same][:4]} instead of {want[~same][:4]}"
    return None


class Runner:
    """Lives in a worker, so that a runtime's crash costs one test."""

    def load(self, case):
        self.case, self.graph = case, None
        self.data = [tuple(map(_arrays, data_set)) for data_set in case.data_sets]

    def run(self, route):
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            try:
                calls = self._calls(route, Path(folder))
            except (InputError, StageError) as error:
                is_fault = re.search(r"the pass '\w+' failed|crashed \(", str(error))
                return "failed" if is_fault else "refused", str(error)
            try:
                pairs = [(call(inputs), wanted) for call in calls for inputs, wanted in self.data]
            except InputError as error:
                return "refused", str(error)
            faults = list(filter(None, (difference(*pair, self.case) for pair in pairs)))
            if not faults:
                return "right", ""
            if route != EXECUTOR and self._tipped(pairs):
                return TIPPED, faults[0]
            return AS_ITS_SOURCE if self._is_sources(calls, Path(folder)) else "wrong", faults[0]

    def _source(self, folder):
        onnx.save(self.case.model, folder / "source.onnx")
        return OnnxFile(folder / "source.onnx")

    def _tipped(self, pairs):
        ties = []

        def count(value, array):
            if any(user.op == "round" for user in value.users):
                ties.append(np.isclose(array % 1, 0.5, rtol=0, atol=1e-5).sum())

        for inputs, _ in self.data:
            execute(self.graph, inputs, observe=count)
        outputs = [pair for actual, wanted in pairs for pair in zip(actual, wanted, strict=True)]
        differing = [(a, b) for a, b in outputs if difference([a], [b], self.case)]
        if any(
            b.dtype.kind not in "iu" or (a.dtype, a.shape) != (b.dtype, b.shape)
            for a, b in differing
        ):
            return False
        steps = np.concatenate([np.abs(a.astype(float) - b).ravel() for a, b in differing])
        return steps.max() == 1 and steps.sum() <= sum(ties)

    def _is_sources(self, calls, folder):
        try:
            truth = [(inputs, self._source(folder).run(inputs)) for inputs, _ in self.data]
        except InputError:
            return False
        return not any(difference(call(x), y, self.case) for call in calls for x, y in truth)

    def _calls(self, route, folder):
        if self.graph is None:
            model = self._source(folder)
            shapes = zip(model.inputs, self.data[0][0], strict=True)
            sizes = (pair for spec, x in shapes for pair in zip(spec.shape, x.shape, strict=False))
            model.dims = {dim: size for dim, size in sizes if isinstance(dim, str)}
            self.graph = import_graph(model, "onnx-import")
        if route == EXECUTOR:
            return [functools.partial(execute, self.graph, backend=b) for b in ("torch", "numpy")]
        build = modelpress.load(write_build(route, self.graph, folder).folder, threads=1)
        return [lambda inputs: build(*inputs)]


def run_all(cases, names):
    """Yields each test's name, route, outcome and message."""
    worker = None
    for case in cases:
        for route in names:
            if worker is None:
                worker = Worker("the test", "benchmarks.onnx_nodes:Runner")
                worker.call("load", case)
            elif route == names[0]:
                worker.call("load", case)
            try:
                outcome, message = worker.call("run", route)
            except StageError as error:
                outcome, message = "failed", describe(error)
                if "crashed (" in message:
                    worker = worker.close()
            yield case.name, route, outcome, message
    if worker is not None:
        worker.close()


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.onnx_nodes", description=__doc__)
    parser.add_argument("--routes", nargs="+", default=routes(), choices=routes())
    parser.add_argument("--match", default="", help="only the tests whose name has this pattern")
    parser.add_argument("--every", type=int, default=1, help="only every Nth test")
    parser.add_argument("--verbose", action="store_true", help="show the refusals too")
    parser.add_argument("--log", type=Path, help="write each outcome as a line of JSON")
    args = parser.parse_args()
    fork_workers()
    cases = [case for case in node_tests() if re.search(args.match, case.name)][:: args.every]
    counts, lines = Counter(), []
    for name, route, outcome, message in run_all(cases, args.routes):
        counts[route, outcome] += 1
        lines.append(json.dumps([name, route, outcome, message]))
        if outcome in FAULTS or (args.verbose and outcome != "right"):
            print(f"{name} on {route}, {outcome}: {message.splitlines()[0]:.300}", flush=True)
    if args.log:
        args.log.write_text("\n".join(lines) + "\n")
    print(f"\n{len(cases)} tests of onnx {onnx.__version__}\n\n| Route | {' | '.join(OUTCOMES)} |")
    print("|---|" + "---:|" * len(OUTCOMES))
    for route in args.routes:
        print(f"| `{route}` | {' | '.join(str(counts[route, outcome]) for outcome in OUTCOMES)} |")
    sys.exit(any(count for (_, outcome), count in counts.items() if outcome in FAULTS))


if __name__ == "__main__":
    main()
