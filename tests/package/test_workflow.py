"""The scheduled workflow's own shell code."""

import os
import subprocess
from pathlib import Path

from ruamel.yaml import YAML

from tests.runs import make_manifest, save_run

WORKFLOW = Path(__file__).parents[2] / ".github" / "workflows" / "builds.yml"


def test_only_builds_that_passed_are_collected_for_upload(tmp_path):
    save_run(tmp_path / "artifacts", make_manifest(name="good one"))
    save_run(tmp_path / "artifacts", make_manifest(name="bad", status="missed"))
    (tmp_path / "artifacts" / "good one" / "latest").symlink_to("run-1")
    steps = YAML(typ="safe").load(WORKFLOW)["jobs"]["build"]["steps"]
    (script,) = [step["run"] for step in steps if step.get("id") == "collect"]
    upload = tmp_path / "upload"
    environment = os.environ | {"RUNNER_TEMP": str(upload)}
    command = ["bash", "-eo", "pipefail", "-c", script]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)

    def found(pattern):
        return {file.relative_to(upload).as_posix() for file in upload.rglob(pattern)}

    assert found("*.onnx") == {f"builds/good one/{id}/model.onnx" for id in ("fp32", "int8")}
    assert found("reports/*/report.html") == {
        f"reports/{x}/report.html" for x in ("good one", "bad")
    }
