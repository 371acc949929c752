"""Whole runs of `deploy`: cold and cached, and with ten times the photos.

MODELPRESS_IMAGES=FOLDER python -m benchmarks.scaling shipped rerun photos

To compare with another release, run it again with the `--python` of that release's environment.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from modelpress.api import cpu_name

RECIPE = Path(__file__).parents[1] / "recipes/resnet.yaml"

SMALL = """
name: scaling
model: {uses: timm, name: resnet18.a1_in1k}
data: {uses: images}
stages: [torchscript, simplify, quantize, onnx, validate, evaluate]
"""


def deploy(python, title, recipe, artifacts, *settings):
    """Print the seconds, and the peak of all processes' resident memory added up."""
    command = [python, "-P", "-m", "modelpress", "run", recipe, "--artifacts", artifacts]
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([*command, *(f"--set={s}" for s in settings)], stdout=sys.stderr)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.5)
    if process.returncode > 1:  # A run that misses a gate has done all its work.
        raise subprocess.CalledProcessError(process.returncode, command)
    seconds = time.perf_counter() - start
    files = {path.stat().st_ino: path.stat().st_size for path in artifacts.glob(".cache/**/*")}
    cache = sum(files.values())
    print(f"| {title} | {seconds:.0f} | {peak / 1e9:.2f} | {cache / 1e9:.2f} |", flush=True)


def shipped(deploy, photos, folder):
    deploy("resnet.yaml, cold", RECIPE, folder / "artifacts")


def rerun(deploy, photos, folder):
    for title in ("cold", "cached"):
        deploy(f"ResNet-50, {title}", RECIPE, folder / "artifacts", f"data.path={photos}")


def more_photos(deploy, photos, folder):
    (folder / "small.yaml").write_text(SMALL)
    classes = sorted(path for path in photos.iterdir() if path.is_dir())
    for step in (10, 1):
        chosen = folder / f"photos-{step}"
        for path in classes[::step]:
            shutil.copytree(path, chosen / path.name)
        count = len(classes[::step])
        settings = f"data.path={chosen}", f"data.calibration={count // 4}"
        deploy(f"ResNet-18, {count} photos", folder / "small.yaml", folder / f"{step}", *settings)


def main():
    experiments = {"shipped": shipped, "rerun": rerun, "photos": more_photos}
    parser = argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("experiments", nargs="+", choices=experiments)
    parser.add_argument("--folder", type=Path, help="keep the runs in this new folder")
    parser.add_argument("--python", default=sys.executable, help="the one that has modelpress")
    options = parser.parse_args()
    photos = os.environ.get("MODELPRESS_IMAGES", "")
    if not photos and options.experiments != ["shipped"]:
        parser.error("set MODELPRESS_IMAGES to a folder of ImageNet class folders")
    print(f"{cpu_name()}\n\n| Run | Seconds | Peak memory, GB | Cache, GB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.experiments:
            folder = (options.folder or Path(scratch)) / name
            folder.mkdir(parents=True)
            experiments[name](partial(deploy, options.python), Path(photos), folder)


if __name__ == "__main__":
    main()
