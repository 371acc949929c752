"""Registered models, through MLflow's own loader and server, against `modelpress.load`."""

import base64
import http.server
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import requests
from mlflow.exceptions import MlflowException
from mlflow.pyfunc import scoring_server
from packaging.requirements import Requirement

import modelpress
from modelpress_plugins.mlflow.saving import save_model
from tests import shipping
from tests.runs import free_port, make_manifest, save_run, track, wait_until_serving
from tests.scaffold.installing import install
from tests.shipping import build_of, photo

EXAMPLE = Path(__file__).parents[3] / "examples/modelpress-c"
PHOTOS = [photo(1), photo(2)]
ENCODED = [base64.b64encode(each).decode() for each in PHOTOS]
PIXELS = np.random.default_rng(0).random((2, 3, 8, 8), np.float32)


def saved(model, folder):
    build = build_of(model, "onnx", folder)
    save_model(build, folder / "model")
    return modelpress.load(build), folder / "model"


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return saved(shipping.image_model(), tmp_path_factory.mktemp("images"))


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("answers")
    return saved(shipping.text_model(folder / "bert", "BertForQuestionAnswering"), folder)


def request(model, body):
    """What the server does with a request."""
    schema = model.metadata.get_input_schema()
    answer = scoring_server.invocations(json.dumps(body), "application/json", model, schema)
    return json.loads(answer.response)["predictions"]


def test_it_requires_what_it_imports_and_not_modelpress(images):
    lines = (images[1] / "requirements.txt").read_text().split()
    names = {Requirement(line).name for line in lines}
    assert names == {"mlflow", "numpy", "onnxruntime", "pillow", "pluggy", "pydantic"}


def test_images_come_encoded_in_every_form_of_request(images):
    build, model = images[0], mlflow.pyfunc.load_model(images[1])
    expected = build.predict(PHOTOS)
    for body in (
        {"inputs": ENCODED},
        {"instances": [f"data:image/png;base64,{text}" for text in ENCODED]},
        {"inputs": {"image": ENCODED}},
        {"inputs": [{"image": text} for text in ENCODED]},
        {"dataframe_split": {"columns": ["image"], "data": [[text] for text in ENCODED]}},
    ):
        assert request(model, body) == expected
    assert model.predict(PHOTOS) == model.predict(pd.DataFrame({"a": PHOTOS})) == expected
    best = request(model, {"inputs": ENCODED[0], "params": {"top_k": 1}})
    assert best == build.predict(PHOTOS[0], top_k=1)
    assert request(model, {"inputs": []}) == []


def test_tensors_come_as_they_did(images):
    build, model = images[0], mlflow.pyfunc.load_model(images[1])
    (expected,), rows = build(PIXELS), PIXELS.tolist()
    for body in (
        {"inputs": rows},
        {"instances": rows},
        {"inputs": {"input": rows}},
        {"instances": [{"input": row} for row in rows]},
        {"dataframe_records": [{"input": row.ravel().tolist()} for row in PIXELS]},
    ):
        np.testing.assert_array_equal(request(model, body), expected)
    np.testing.assert_array_equal(model.predict(PIXELS), expected)


def test_pairs_go_by_their_names_and_tokens_by_the_inputs(answers):
    build, model = answers[0], mlflow.pyfunc.load_model(answers[1])
    pairs = [("w1", "w2 w3 w4 big"), ("w5 w6", "w7 w8")]
    expected = build.predict(pairs)
    records = [{"context": context, "question": question} for question, context in pairs]
    for body in ({"inputs": pairs}, {"inputs": records}, {"dataframe_records": records}):
        assert request(model, body) == expected
    assert request(model, {"inputs": records[0]}) == build.predict(pairs[0])
    arrays = build.task().prepare(pairs)
    named = {spec.name: x.tolist() for spec, x in zip(build.info.inputs, arrays, strict=True)}
    outputs = request(model, {"inputs": named})
    np.testing.assert_array_equal(list(outputs.values()), build(*arrays))


def test_a_client_is_told_what_is_wrong_and_cannot_name_a_file(images, answers, tmp_path):
    (tmp_path / "cat.png").write_bytes(PHOTOS[0])
    names = [spec.name for spec in answers[0].info.inputs]
    photos, texts = (mlflow.pyfunc.load_model(each[1]) for each in (images, answers))
    for model, inputs, message in [
        (photos, [str(tmp_path / "cat.png")], "is not an image in base64"),
        (photos, ["anVuaw=="], "it is corrupt"),
        (photos, [[1, 2]], "has the shape"),
        (photos, {"x": PIXELS.tolist()}, r"takes the tensors \['input'\]"),
        (texts, {"a": ["w1"], "b": ["w2"]}, "question and context"),
        (texts, {"question": ["w1"], "context": ["w2", "w3"]}, "lists of one length"),
        (texts, {name: [[0.5]] for name in names}, "that int64 cannot hold"),
    ]:
        with pytest.raises(MlflowException, match=message) as refusal:
            request(model, {"inputs": inputs})
        assert refusal.value.get_http_status_code() == 400


@contextmanager
def serving(venv, model):
    port = free_port()
    options = ["--env-manager", "local", "--host", "127.0.0.1", "--port", str(port)]
    process = subprocess.Popen(
        [venv / "bin/mlflow", "models", "serve", "-m", model, *options],
        env={"PATH": f"{venv}/bin:{os.defpath}", "MLFLOW_DISABLE_TELEMETRY": "true"},
        start_new_session=True,
    )

    def post(body):
        answer = requests.post(f"http://127.0.0.1:{port}/invocations", json=body, timeout=120)
        assert answer.ok, answer.text
        return answer.json()["predictions"]

    try:
        wait_until_serving(process, port)
        yield post
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cc"), reason="the example needs a C compiler, cc")
def test_models_serve_concurrent_requests_in_a_fresh_environment(images, answers, tracked_project):
    project = tracked_project
    leftovers = shutil.ignore_patterns("build", "artifacts", "*.egg-info")
    folder = shutil.copytree(EXAMPLE, project.folder / "c", ignore=leftovers)
    install(folder, project)
    keys = ["stages=[torchscript, simplify, c, validate]", "gates=[]", "register={build: c}"]
    done = project.deploy("run", folder / "recipe.yaml", "--json", *(f"--set={k}" for k in keys))
    assert done.returncode == 0, done.stderr
    manifest = json.loads(done.stdout)
    client = mlflow.MlflowClient(manifest["mlflow"]["tracking_uri"])
    strangers = Path(client.get_model_version("squareplus", "1").source.removeprefix("file://"))
    script = f"import modelpress as m, json; print(json.dumps(m.load('c').predict({PHOTOS})))"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=manifest["directory"])

    venv, models = project.folder / "venv", (images[1], answers[1], strangers)
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    pip = [venv / "bin/pip", "install", "--quiet", "--no-compile"]
    subprocess.run(
        [*pip, *(f"-r{m}/requirements.txt" for m in models)], check=True, env=environment
    )
    assert [path for name in ("torch", "modelpress") for path in venv.glob(f"*/*/*/{name}*")] == []

    photos = [photo(seed) for seed in range(24)]
    pairs = [(f"w{n}", " ".join(f"w{(n * k) % 50}" for k in range(3 + n))) for n in range(24)]
    texts = [base64.b64encode(each).decode() for each in photos]
    for model, inputs, expected in (
        (images[1], texts, [images[0].predict(each) for each in photos]),
        (answers[1], pairs, [answers[0].predict(pair) for pair in pairs]),
        (strangers, ENCODED * 12, json.loads(printed) * 12),
    ):
        with serving(venv, model) as post, ThreadPoolExecutor(8) as pool:
            found = pool.map(post, ({"inputs": [each]} for each in inputs))
            assert [result for (result,) in found] == expected
            if model == images[1]:
                outputs = post({"inputs": PIXELS.tolist()})
                np.testing.assert_array_equal(outputs, images[0](PIXELS)[0])


@pytest.mark.slow
def test_an_upload_may_take_longer_than_other_requests(tmp_path, server, monkeypatch):
    class SlowStorage(http.server.BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.command == "PUT" and body.startswith(b"int8 of"):
                time.sleep(32)
            headers = {"Content-Type": self.headers.get("Content-Type", "text/plain")}
            answer = requests.request(self.command, server + self.path, data=body, headers=headers)
            self.send_response(answer.status_code)
            self.end_headers()
            self.wfile.write(answer.content)

        do_GET = do_POST = do_PUT = forward

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), SlowStorage) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{proxy.server_port}")
        run = save_run(tmp_path, make_manifest(name="slow-storage"))
        warnings = track(tmp_path, run)
        proxy.shutdown()
    assert warnings == [] and run.mlflow.run_id
