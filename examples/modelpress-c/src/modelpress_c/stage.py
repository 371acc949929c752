"""The `c` stage."""

import shutil
import subprocess
from pathlib import Path

from modelpress.api import Context, Graph, StageError, Written, lowering_rules

from . import FORMAT, COptions
from .program import Program, fits, require
from .rules import RULES


def run(graph: Graph, options: COptions, context: Context) -> Written:
    if graph.scheme is not None:
        context.warn("c has no int8, so this build has the quantized graph's float weights.")
    program, rules = Program(graph), RULES | lowering_rules("c")
    for node in graph.nodes:
        require(node, node.op in rules, "it has no kernel for it")
        tensors = node.inputs + node.outputs
        require(node, all(map(fits, tensors)), "it has only float32 tensors of fixed size")
        for value in node.outputs:
            program.allocate(value)
        rules[node.op](program, node)
    for value in graph.outputs:
        program.allocate(value)  # It refuses a constant output that is not float32.
    (context.folder / "model.c").write_text(program.source(), encoding="utf-8")
    (context.folder / "weights.bin").write_bytes(program.weights)
    compile_library(context.folder, options)
    details = {
        "format": FORMAT,
        "floats": program.size,
        "weights": len(program.weights) // 4,
        "places": program.places,
        "outputs": [value.name for value in graph.outputs],
    }
    return Written("c", details=details)


def compile_library(folder: Path, options: COptions) -> None:
    if (compiler := shutil.which(options.compiler)) is None:
        raise StageError(f"there is no compiler '{options.compiler}'. Install it, or set another.")
    # Relative names, so that no path of this run ends up in the library.
    flags = ["-std=c99", f"-O{options.optimize}", "-shared", "-fPIC", "-o", "model.so"]
    command = [Path(compiler).absolute(), *flags, "model.c", "-lm"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise StageError(f"{options.compiler} cannot compile model.c:\n{done.stderr[-2000:]}")
