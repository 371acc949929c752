import pytest

from modelpress_plugins.mlflow.store import Store


@pytest.mark.parametrize(
    ("uri", "public"),
    [
        ("https://ann:hunter22@host:5000/prefix", "https://host:5000/prefix"),
        ("https://ann:hunter22/#?@x@host", "https://host"),
        ("https://hunter22@host", "https://host"),
        ("https://host/?token=hunter22", "https://host/"),
        ("postgresql://ann@host/db?password=hunter22", "postgresql://host/db"),
        ("ann:hunter22@host:5000", "host:5000"),
    ],
)
def test_credentials_in_the_uri_are_never_shown(uri, public, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    store = Store.find(tmp_path)
    assert store.public_uri == public
    assert store.redact(f"cannot reach {uri}") == f"cannot reach {public}"
    assert "hunter22" not in repr(store)


def test_credentials_in_the_environment_are_never_shown(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "a/token")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-secret-key")
    text = Store.find(tmp_path).redact("Bearer a/token, ?t=a%2Ftoken, a-secret-key")
    assert text == "Bearer ***, ?t=***, ***"


@pytest.mark.parametrize("uri", ["https://host/user/ann@lab/mlflow", "databricks", "file:///a@b"])
def test_a_uri_without_credentials_is_left_alone(uri, tmp_path):
    assert Store(uri, tmp_path).public_uri == uri


def test_a_relative_database_is_recorded_by_its_whole_path(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///mine.db")
    store = Store.find(tmp_path / "artifacts")
    assert store.public_uri == f"sqlite:///{tmp_path}/mine.db"
    assert store.files == tmp_path / "mlartifacts"
