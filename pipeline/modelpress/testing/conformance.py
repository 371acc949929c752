"""What every stage must hold to, whatever it takes and gives."""

import copy
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from modelpress.files.hashes import files_in, folder_digests
from modelpress.host.declarations import Stage
from modelpress.host.registry import registry
from modelpress.ir.graph import Graph
from modelpress.ir.storage import save_graph
from modelpress.runner.planning.plan import Step
from modelpress.runner.stages.steps import Notes
from modelpress.sources.abstract_model import AbstractModel
from modelpress.sources.model import Model
from modelpress.testing import results
from modelpress.testing.declarations import check_declaration
from modelpress.testing.differences import require
from modelpress.testing.dry_run import DryRun, Entry
from modelpress.testing.models import small_model

_BEFORE: dict[str, list[Entry]] = {
    "model": [],
    "graph": ["torchscript", "simplify"],
    "builds": ["torchscript", "simplify", "onnx"],
}
_CHECKS = {
    "graph": results.check_graph,
    "build": results.check_build,
    "metrics": results.check_findings,
}


def assert_stage_conforms(
    name: str,
    options: Mapping[str, Any] | None = None,
    *,
    model: AbstractModel | str = "convnet",
    after: Sequence[Entry] | None = None,
    tolerance: float = 1e-3,
) -> None:
    """Run an installed stage as a recipe would, and raise `AssertionError` at its first fault.

    `model` is one of `SMALL_MODELS` or your own. `after` lists the stages before this one, as a
    recipe does; the default imports, simplifies and, for a stage that takes builds, writes onnx.
    `tolerance` bounds `max_error` against the source. It can be widened only for a result that
    says it is lossy, quantized or of a lower precision. `InputError` and `UnsupportedOp` pass
    through, since refusing is no fault.
    """
    __tracebackhide__ = True
    stage = registry().find(Stage, name)
    check_declaration(stage)
    before = _BEFORE[stage.takes] if after is None else after
    own = {"uses": name, "id": _unused_id(name, before), **(options or {})}
    entries = [*before, own, *(["validate"] if stage.gives == "build" else [])]
    source = small_model(model) if isinstance(model, str) else model
    with tempfile.TemporaryDirectory() as folder:
        dry_run = DryRun(source, entries, Path(folder))
        for position, earlier in enumerate(dry_run.plan.steps[: len(before)]):
            dry_run.run(earlier, f"before-{position}")
        step = dry_run.plan.steps[len(before)]
        notes = _run_checking_side_effects(dry_run, step)
        _check_paths(dry_run.folder / "first", dry_run.cache.root)
        if stage.cacheable:
            _check_repeatable(dry_run, step, notes)
        _move_as_the_cache_does(dry_run, step)
        _CHECKS[stage.gives](dry_run, step, notes, tolerance)


def _unused_id(name: str, before: Sequence[Entry]) -> str:
    used = [entry if isinstance(entry, str) else entry.get("id", entry["uses"]) for entry in before]
    return f"{name}-again" if name in used else name


def _run_checking_side_effects(dry_run: DryRun, step: Step) -> Notes:
    earlier = {id: folder_digests(result.folder) for id, result in dry_run.done.items()}
    source, options = _state_of(dry_run.model), copy.deepcopy(step.options)
    notes = dry_run.run(step, "first")
    require(
        _state_of(dry_run.model) == source,
        "it changes the source model, which every build is compared with. Change a copy.",
    )
    require(step.options == options, "it changes its options.")
    for id, digests in earlier.items():
        unchanged = folder_digests(dry_run.done[id].folder) == digests
        require(unchanged, f"it changes the files of '{id}', which belong to the cache.")
    if isinstance(dry_run.taken, Graph):
        save_graph(dry_run.taken, dry_run.folder / "taken", in_parts=True)
        given = dry_run.done[step.inputs[0]].folder / "graph"
        require(
            folder_digests(dry_run.folder / "taken") == folder_digests(given),
            "it writes to an array of its input graph, and copies of a graph share their arrays. "
            "Assign a new array to `value.data` instead.",
        )
    return notes


def _state_of(model: AbstractModel) -> list[Any]:
    layers = model.module.named_modules() if isinstance(model, Model) else ()
    return [model.weights_digest(), [(path, type(layer), layer.training) for path, layer in layers]]


def _check_paths(result: Path, cache: Path) -> None:
    for file in files_in(result / "build"):
        content = file.read_bytes()
        require(
            not file.is_symlink() and bytes(result) not in content and bytes(cache) not in content,
            f"{file.name} holds a path of this run, or is a link. A build folder is moved, and "
            "must stand alone.",
        )


def _check_repeatable(dry_run: DryRun, step: Step, notes: Notes) -> None:
    again = dry_run.run(step, "second")
    first, second = (folder_digests(dry_run.folder / name) for name in ("first", "second"))
    # Notes may hold a stage's timings, and no later stage reads them.
    changed = sorted({name for name, _ in first.items() ^ second.items()} - {"notes.json"})
    changed += ["its findings"] * (notes.findings != again.findings)
    require(
        not changed,
        f"it is not repeatable: a second run differs in {', '.join(changed)}. Seed what is random "
        "and write no dates or, if it measures time, declare `cacheable=False`.",
    )


def _move_as_the_cache_does(dry_run: DryRun, step: Step) -> None:
    moved = (dry_run.folder / "first").rename(dry_run.folder / "moved")
    shutil.rmtree(dry_run.cache.root, ignore_errors=True)
    dry_run.find_in(step, moved)
