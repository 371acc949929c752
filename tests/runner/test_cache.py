import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from modelpress import InputError
from modelpress.files.hashes import folder_digests
from modelpress.runner.caching.cache import Cache
from tests.projects import INT8, MODEL, forget_plugins, ran

BUILD = ["torchscript", "simplify", "quantize", "onnx"]

PASS = """
from modelpress.api import Options, RecipePath, Stage, hookimpl

class Settings(Options):
    table: RecipePath

def run(graph, options, context):
    context.warn("the table says " + options.table.read_text())
    return graph

@hookimpl
def modelpress_stages():
    return [Stage(name="mine", takes="graph", gives="graph", run="mine:run", options=Settings,
                  packages=("library",))]
"""


def builds_of(manifest):
    return {id: folder_digests(Path(manifest["directory"], id)) for id in manifest["builds"]}


def test_only_the_benchmark_runs_again_and_findings_come_back(project):
    project.write_recipe([*INT8, {"uses": "benchmark", "rounds": 1, "layers": False}])
    first, second = project.run(), project.run()
    assert ran(second) == ["benchmark"]
    before, after = (run["builds"]["onnx"] for run in (first, second))
    assert before["metrics"]["kl"] == after["metrics"]["kl"] > 0
    assert before["layers"] == after["layers"] != {}
    assert before["metrics"]["latency_ms"] != after["metrics"]["latency_ms"]


def test_the_same_inputs_give_the_same_bytes_in_another_process_and_folder(project):
    targets = [{"uses": name, "id": f"{name}-int8"} for name in ("onnx", "mkldnn", "openvino")]
    symmetric = {"uses": "quantize", "id": "symmetric", "from": "simplify", "scheme": "ncnn"}
    project.write_recipe(
        ["torchscript", "simplify", "pnnx", "quantize", *targets, symmetric, "ncnn"]
    )
    here = project.run(cache=False)
    assert not (project.artifacts / ".cache/stages").exists()
    assert project.deploy("run", "recipe.yaml", "--artifacts", "other").returncode == 0
    assert builds_of(here) == builds_of(here | {"directory": project.folder / "other/tiny/latest"})
    assert len(here["builds"]) == 5


def test_a_photo_changed_under_its_name_and_date_reruns_quantize_and_nothing_before(project):
    def save(path, seed):
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(
            np.random.default_rng(seed).integers(0, 99, (8, 8, 3), "u1") * (seed % 2 + 1)
        ).save(path)
        os.utime(path, (1e9, 1e9))

    for number in range(6):
        save(project.folder / ("fit" if number < 4 else "judge") / f"{number}.bmp", 2 * number)
    project.write_recipe(
        BUILD, data={"uses": "images", "path": "judge", "calibration": {"path": "fit"}}
    )
    project.run()
    save(project.folder / "judge/5.bmp", 99)
    assert ran(project.run()) == []
    save(project.folder / "fit/2.bmp", 77)
    assert ran(project.run()) == ["quantize", "onnx"]
    assert ran(project.run("model.preprocess.std=0.5")) == ["torchscript", "quantize", "onnx"]


def test_what_the_users_code_reads_or_imports_is_part_of_the_key(project):
    project.write("settings.py", "GAIN = 10")
    project.write("slope.txt", "0.1")
    code = MODEL.replace("* 10", "* settings.GAIN").replace("nn.ReLU()", "nn.LeakyReLU(slope())")
    reader = f"def slope():\n    return float(open({str(project.folder / 'slope.txt')!r}).read())\n"
    project.write("model.py", f"import settings\n{code}\n{reader}")
    project.write_recipe(["torchscript", "onnx"])
    seen = [builds_of(project.run())]
    for name, text in (("settings.py", "GAIN = 20"), ("slope.txt", "0.2")):
        project.write(name, text)
        manifest = project.run()
        assert builds_of(manifest) not in seen
        seen.append(builds_of(manifest))
    assert ran(project.run("stages.onnx.opset=17")) == ["onnx"]
    assert ran(project.run("stages.onnx.cache=false")) == ["onnx"]


def test_a_plugins_code_files_and_libraries_are_part_of_its_key(project):
    def library(version):
        project.write("site/library.dist-info/METADATA", f"Name: library\nVersion: {version}\n")
        forget_plugins()

    library(1)
    project.add_plugin("mine", PASS)
    project.write("table.txt", "one")
    project.write_recipe(["torchscript", {"uses": "mine", "table": "table.txt"}, "simplify"])
    project.run()
    again = project.run()
    assert (ran(again), again["stages"][1]["warnings"]) == ([], ["the table says one"])
    project.write("table.txt", "two")
    assert ran(project.run()) == ["mine"]
    project.add_plugin("mine", PASS + "# edited")
    assert ran(project.run()) == ["mine"]
    library(2)
    assert ran(project.run()) == ["mine"]


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def test_a_damaged_entry_is_rebuilt(project):
    project.write_recipe(["torchscript", "onnx"])
    good = builds_of(project.run())
    damages = [
        ("build/model.onnx", flip_a_byte),
        ("build/model.onnx", Path.unlink),
        ("build/stray", Path.touch),
        ("entry.json", lambda path: path.write_text("{")),
        ("notes.json", lambda path: path.write_text("")),
    ]
    for name, damage in damages:
        (build,) = project.artifacts.glob(".cache/stages/*/build")
        damage(build.parent / name)
        manifest = project.run()
        assert (ran(manifest), builds_of(manifest)) == (["onnx"], good)
        assert "damaged" in manifest["stages"][1]["warnings"][0]
    flip_a_byte(Path(manifest["directory"], "onnx/model.onnx"))
    assert builds_of(project.run()) == good


def test_trimming_drops_the_least_recently_used_and_waits_for_no_run(project):
    project.write_recipe(["torchscript", "onnx"])
    project.run("stages.onnx.opset=17")
    project.run()
    cache = Cache(project.artifacts)
    with cache.in_use(), pytest.raises(InputError, match="a run is using"):
        cache.trim(0)
    assert len(cache.trim(sum(entry.bytes for entry in cache.entries()) - 1)) == 1
    assert ran(project.run()) == []
    assert "Removed 2 entries" in project.deploy("cache", "--max-gb", "0").stdout
    assert (project.artifacts / "tiny/latest/onnx/model.onnx").exists()
