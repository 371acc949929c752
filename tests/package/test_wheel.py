"""The wheel, away from the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.projects import MODEL

ROOT = Path(__file__).parents[2]


def test_the_wheel_holds_all_that_init_and_run_need(tmp_path):
    site = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, ROOT]
    subprocess.run(install, check=True, capture_output=True)
    assert (site / "modelpress/py.typed").exists()
    assert list(site.glob("modelpress-*.dist-info/licenses/LICENSE"))

    def run(*command):
        environment = {k: v for k, v in os.environ.items() if k != "MLFLOW_TRACKING_URI"}
        environment["PYTHONPATH"] = str(site)
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    assert str(site) in run(sys.executable, "-c", "import modelpress; print(modelpress.__file__)")
    deploy = site / "bin/deploy"
    run(deploy, "plugins", "new", "vendor")
    assert (tmp_path / "vendor/pyproject.toml").exists()
    run(deploy, "init")
    (tmp_path / "model.py").write_text(MODEL)
    tiny = "{uses: python, factory: 'model.py:make', inputs: [[1, 3, 8, 8]], preprocess: {crop: 8}}"
    fewer = [f"model={tiny}", "data.crops=40", "data.calibration=30", "stages.benchmark.rounds=1"]
    manifest = json.loads(
        run(deploy, "run", "recipe.yaml", "--json", *(f"--set={s}" for s in fewer))
    )
    assert [build["verdict"] for build in manifest["builds"].values()] == ["passed"] * 3
    assert manifest["mlflow"]["run_id"] and "top-1 needs labelled" in json.dumps(manifest)
