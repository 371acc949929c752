"""A plugin whose stages are sound, but for the one fault that the option `fault` names."""

import itertools
import os
import uuid
from pathlib import Path

import numpy as np
from pydantic import ConfigDict

from modelpress.api import (
    Builder,
    BuildFindings,
    Findings,
    Options,
    Runtime,
    Stage,
    TensorType,
    Written,
    hookimpl,
)

COUNTER = itertools.count(1)


class Faulty(Options):
    fault: str = ""
    """What to do wrong."""
    notes: list[str] = []  # noqa: RUF012 - pydantic copies defaults
    """Something to change."""


class Lenient(Options):
    model_config = ConfigDict(extra="ignore")


class Clashing(Options):
    cache: bool = True
    """The host would take this for its own."""


class Undocumented(Options):
    level: int = 0


class Unspellable(Options):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    array: np.ndarray = None
    """No recipe can hold one."""


def rewrite(graph, options, context):
    layer, fault = graph.nodes[-1], options.fault
    weight = layer["weight"]
    if fault == "writes to an array":
        weight.data.flat[0] = np.nextafter(weight.data.flat[0], np.float32(9))
    if fault == "changes the source":
        context.model.module.train()
    if fault == "changes its options":
        options.notes.append("seen")
    if fault == "drops a node":
        layer.remove()
    if fault == "mistypes a value":
        layer.output.type = TensorType("float32", (2, 3))
    if fault == "misnames an argument":
        graph.outputs = [Builder(graph).node("softmax", {"x": layer.output}, [weight.type]).output]
    if fault == "fixes the batch":
        graph.outputs = [Builder(graph).op("reshape", input=layer.output, shape=[2, 3])]
    if fault == "retypes an input":
        graph.inputs[0].type = TensorType("float32", (2, 4))
    if fault == "renames an output":
        graph.output_names = ["other"]
    if fault == "forgets the layers":
        layer.scope = ()
    if fault == "is random":
        weight.data = weight.data * np.float32(1 + 1e-6 * next(COUNTER))
    if fault == "keeps a numpy number":
        graph.outputs = [
            Builder(graph).op("clamp", input=layer.output, min=np.int64(-99), max=None)
        ]
    if fault == "keeps an object":
        context.facts["layer"] = layer
    if fault in ("is wrong", "is lossy"):
        weight.data, graph.lossy = weight.data * np.float32(1.02), fault == "is lossy"
    if fault == "gives nan":
        weight.data, graph.lossy = weight.data * np.nan, True
    return None if fault == "returns nothing" else graph


def write(graph, options, context):
    """A target for one linear layer."""
    (layer,), fault, details = graph.nodes, options.fault, {"fault": options.fault}
    folder = context.store if fault == "keeps files elsewhere" else context.folder
    os.environ["FAULTY_FOLDER"] = str(folder) if folder == context.store else ""
    if fault in ("is wrong", "blames rounding"):
        layer["weight"].data = layer["weight"].data * np.float32(1.02)
    np.save(folder / "weight.npy", layer["weight"].data)
    if fault == "stores its path":
        details["path"] = str(context.folder / "weight.npy")
    if fault == "is stamped":
        (context.folder / "stamp").write_text(str(uuid.uuid4()))
    if fault == "blames rounding":
        return Written("faulty", "int8", graph, details)
    return Written("absent" if fault == "has no runtime" else "faulty", details=details)


def load(folder, info, threads):
    fault, buffers, seen = info.details["fault"], {}, set()
    weight = np.load(Path(os.environ["FAULTY_FOLDER"] or folder, "weight.npy"))
    if fault == "crashes":
        os._exit(3)
    if fault == "leaves a log":
        (folder / "log").touch()

    def run(x):
        result = x @ weight.T
        if fault == "writes to its input":
            x[:] = 0
        if fault == "reuses its output":
            buffer = buffers.setdefault(result.shape, np.empty_like(result))
            buffer[:] = result
            return [buffer]
        if fault == "remembers":
            result += x.tobytes() in seen
            seen.add(x.tobytes())
        return [result.astype(np.float64) if fault == "widens" else result]

    return run


def probe(folder, info, inputs):
    name = "nothing" if info.details["fault"] == "probes wrongly" else "input"
    return {name: inputs[0]}


def profile(folder, info, inputs, threads):
    return {"0": float("nan") if info.details["fault"] == "profiles wrongly" else 0.1}


def measure(builds, options, context):
    (build,), fault = builds, options.fault
    if fault == "changes a build":
        (build.folder / "note").touch()
    found = BuildFindings(
        metrics={"other" if fault == "hides a metric" else "files": 2.0},
        misses=["it is bad."] if fault == "cries wolf" else [],
    )
    if fault == "is random":
        found.metrics["files"] += next(COUNTER)
    id = "other" if fault == "misnames a build" else build.id
    return Findings(builds={} if fault == "is silent" else {id: found})


@hookimpl
def modelpress_stages():
    def stage(name, takes, gives, function, options=Faulty, **rest):
        run = f"{__name__}:{function}"
        return Stage(name=name, takes=takes, gives=gives, run=run, options=options, **rest)

    return [
        stage("pass", "graph", "graph", "rewrite", needs_model=True),
        stage("target", "graph", "build", "write"),
        stage("meter", "builds", "metrics", "measure", metrics=("files",)),
        *(
            stage(options.__name__, "graph", "graph", "rewrite", options)
            for options in (Lenient, Clashing, Undocumented, Unspellable)
        ),
    ]


@hookimpl
def modelpress_runtimes():
    functions = {name: f"{__name__}:{name}" for name in ("load", "probe", "profile")}
    return [Runtime(name="faulty", **functions)]
