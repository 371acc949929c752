"""`deploy package`, against `modelpress.load`."""

import json
import shutil
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

import modelpress
from modelpress.api import BuildInfo, InputError, OldestRuntime
from modelpress.builds.packages.wheel import write_wheel
from modelpress.results.shipping import check_verdict
from tests import shipping
from tests.projects import FLOAT
from tests.shipping import build_of, environment, evaluate, photo, plain, requirements_of

RELEASED = Path(__file__).parents[2] / "compatibility/releases/b27d977/artifacts/builds/latest"
PHOTOS, TEXTS = [photo(1), photo(2)], ["w1 w2 big", "w7"]
BASICS = {"numpy", "pluggy", "pydantic"}


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return build_of(shipping.image_model(), "onnx", tmp_path_factory.mktemp("images"))


@pytest.fixture(scope="module")
def wheel(images):
    return write_wheel(images, "photos", images.parent / "dist")[0]


def edited(build, folder, **changes):
    shutil.copytree(build, folder)
    BuildInfo.read(build).model_copy(update=changes).write(folder)
    return folder


def test_two_wheels_predict_side_by_side_with_only_what_they_require(images, wheel, tmp_path):
    model = shipping.text_model(tmp_path / "bert", "BertForSequenceClassification")
    texts = build_of(model, "onnx", tmp_path)
    second, _ = write_wheel(texts, "texts", tmp_path)
    assert requirements_of(wheel).keys() == BASICS | {"onnxruntime", "pillow"}
    assert requirements_of(second).keys() == BASICS | {"onnxruntime", "tokenizers"}
    found = evaluate(
        environment(tmp_path / "site", wheel, second),
        f"[photos.load(1).predict({PHOTOS}, top_k=2), texts.load(1).predict({TEXTS}), "
        "[name for name in ('torch', 'modelpress') if importlib.util.find_spec(name)]]",
        "import importlib.util, photos, texts",
    )
    expected = modelpress.load(images, 1).predict(PHOTOS, top_k=2)
    assert found == [expected, modelpress.load(texts, 1).predict(TEXTS), []]


def test_a_wheel_shares_a_process_with_modelpress(images, wheel, tmp_path, monkeypatch):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    import photos

    build = photos.load()
    assert plain(build.predict(PHOTOS)) == modelpress.load(images).predict(PHOTOS)
    assert type(build).__module__.startswith("photos.")
    with pytest.raises(photos.InputError, match="it is corrupt"):
        build.predict(b"junk")
    (photos.BUILD / "model.onnx").write_text("damaged")
    with pytest.raises(photos.InputError, match="its checksum is not"):
        photos.load()


def test_it_holds_unedited_serving_code_and_nothing_that_makes_builds(wheel):
    with zipfile.ZipFile(wheel) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    assert {name.split("/")[0].split("-")[0] for name in files} == {"photos"}
    assert b"Apache License" in files["photos/licenses/modelpress/LICENSE"]
    for word in ("stage.py", "losses", "runner/", "passes/", "aten/", "ncnn", "detection", ".pyc"):
        assert [name for name in files if word in name] == []
    for module in (Path(modelpress.__file__).parent / "serving").glob("*.py"):
        if module.name not in ("windows.py", "audio_reading.py"):
            assert files[f"photos/_code/modelpress/serving/{module.name}"] == module.read_bytes()


def test_the_version_follows_the_contents_and_no_other_wheel_is_replaced(images, wheel, tmp_path):
    assert write_wheel(images, "photos", wheel.parent)[0] == wheel
    oldest = OldestRuntime(package="onnxruntime", version="1.19", because="4-bit integers")
    changed = edited(images, tmp_path / "changed", oldest_runtime=oldest)
    other, _ = write_wheel(changed, "photos", tmp_path)
    assert other.name != wheel.name
    next_major = int(version("onnxruntime").partition(".")[0]) + 1
    assert requirements_of(other)["onnxruntime"] == SpecifierSet(f">=1.19,<{next_major}")
    before = wheel.read_bytes()
    with pytest.raises(InputError, match="exists and has other contents"):
        write_wheel(changed, "photos", wheel.parent, wheel.name.split("-")[1])
    assert wheel.read_bytes() == before


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("my-model", "as in 'my_model'"),
        ("../up", "as in 'up'"),
        ("3d", "starts with a letter"),
        ("", "cannot be imported"),
        ("class", "Python's own names"),
        ("json", "Python's own names"),
        ("PIL", "the installed package pillow"),
        ("NumPy", "the installed package NumPy"),
        ("modelpress", "the installed package modelpress"),
        ("modelpress_plugins", "the installed package modelpress"),
    ],
)
def test_a_bad_name_is_refused(images, tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        write_wheel(images, name, tmp_path)


def test_bad_builds_and_places_are_refused(images, tmp_path):
    (tmp_path / "file").touch()
    damaged = edited(images, tmp_path / "damaged")
    (damaged / "model.onnx").write_text("damaged")
    unverified = edited(damaged, tmp_path / "unverified", checksums={})
    for build, out, given, message in [
        (images, tmp_path / "file", None, "it is a file"),
        (images, images / "dist", None, "is in the build"),
        (images, tmp_path, "one", "cannot read the version 'one'"),
        (tmp_path / "lost", tmp_path, None, "Give a whole build folder"),
        (damaged, tmp_path, None, r"model\.onnx is damaged"),
        (unverified, tmp_path, None, "onnx cannot load"),
        (edited(images, tmp_path / "a", target="tpu"), tmp_path, None, "no runtime 'tpu'"),
        (edited(images, tmp_path / "b", task={"uses": "x"}), tmp_path, None, "no task 'x'"),
    ]:
        with pytest.raises(InputError, match=message):
            write_wheel(build, "a", out, given)
    assert list(tmp_path.glob("*.whl")) == []


def test_a_build_prepared_by_a_function_takes_only_arrays_and_says_so(images, tmp_path):
    build = edited(images, tmp_path / "build", preprocess="inputs.py:prepare")
    wheel, package = write_wheel(build, "arrays", tmp_path)
    (warning,) = package.warnings
    assert "cannot predict: its inputs are prepared by inputs.py:prepare" in warning
    assert requirements_of(wheel).keys() == BASICS | {"onnxruntime"}


def test_a_build_that_missed_needs_force_even_as_a_copy(project):
    stages = [*FLOAT[:3], {"uses": "onnx", "id": "large"}, "validate"]
    project.write_recipe(stages, gates=[{"metric": "size_mb", "max": 0, "builds": ["large"]}])
    run = Path(project.run()["directory"])
    copies = {id: shutil.copytree(run / id, project.folder / id) for id in ("onnx", "large")}
    assert check_verdict(run / "onnx", False) == check_verdict(copies["onnx"], False) == []
    with pytest.raises(InputError, match=r"missed its checks \(size_mb: .* or give --force"):
        check_verdict(run / "large", False)

    refused = project.deploy("package", "large", "--name", "a", "--out", "out")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "large missed its checks" in refused.stderr and not (project.folder / "out").exists()
    forced = project.deploy("package", "large", "--name", "a", "--out", "out", "--force")
    assert forced.returncode == 0 and "warning: large missed its checks" in forced.stderr
    assert (project.folder / forced.stdout.strip()).is_file()


def test_an_earlier_releases_build_goes_by_its_manifest(images, tmp_path):
    assert "verdict" not in json.loads((RELEASED / "onnx-fp32/build.json").read_text())
    assert check_verdict(RELEASED / "onnx-fp32", False) == []
    with pytest.raises(InputError, match="nothing says whether"):
        check_verdict(shutil.copytree(RELEASED / "onnx-fp32", tmp_path / "copy"), False)
    (warning,) = check_verdict(images, False)
    assert "never checked" in warning
