"""The tracking store's URI and folders, and the masking of its credentials."""

import base64
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote

FOLDER = ".mlflow"
DATABASE = "mlflow.db"

# People paste passwords unescaped, so all up to the last @ counts, slashes included, provided
# that it cannot be a path: `host/user/ann@lab` has no colon.
_ADDRESS = re.compile(
    r"(?P<scheme>[^:/@]*://)?(?:(?P<login>[^/]*:.*|[^/]*)@)?(?P<place>[^?#]*)(?P<query>.*)",
    re.DOTALL,
)
_LOCAL = ("sqlite:", "file:", "/", ".")
_SECRET_NAME = re.compile(r"PASSWORD|PWD$|TOKEN$|SECRET|_KEY$|CONNECTION_STRING|ODBC_CONNECT", re.I)


@dataclass(frozen=True)
class Store:
    uri: str = field(repr=False)
    folder: Path
    """Ours, under the artifacts folder: for the default database, its files and locks."""

    @classmethod
    def find(cls, artifacts: Path, recorded: str | None = None) -> "Store":
        """`MLFLOW_TRACKING_URI`, else the store that a manifest recorded, else the default."""
        folder = artifacts.resolve() / FOLDER
        if recorded and recorded.endswith(f"/{FOLDER}/{DATABASE}"):
            recorded = None  # The default store, wherever the artifacts folder has moved since.
        uri = os.environ.get("MLFLOW_TRACKING_URI", "").strip() or recorded
        if not uri:
            return cls(sqlite_uri(folder / DATABASE), folder)
        database = cls(uri, folder).database
        return cls(sqlite_uri(database) if database and "?" not in uri else uri, folder)

    @property
    def database(self) -> Path | None:
        """The SQLite file, if the store is one."""
        if not self.uri.startswith("sqlite:///"):
            return None
        from sqlalchemy.engine import make_url

        return Path(make_url(self.uri).database or "").resolve()

    @property
    def is_default(self) -> bool:
        return self.database == self.folder / DATABASE

    @property
    def is_server(self) -> bool:
        return self.uri.lower().startswith(("http://", "https://"))

    @property
    def files(self) -> Path:
        """Where logged files go when no server takes them. MLflow would use ./mlruns."""
        return (self.database.parent if self.database else self.folder) / "mlartifacts"

    @property
    def public_uri(self) -> str:
        address = self._address()
        return f"{address['scheme']}{address['place']}" if address else self.uri

    @property
    def login(self) -> tuple[str, str] | None:
        """The user name and password in the URI."""
        if not (login := self._address().get("login")):
            return None
        user, _, password = login.partition(":")
        return unquote(user), unquote(password)

    def redact(self, text: str) -> str:
        """Remove every credential that we know of, in any form that an error might quote."""
        text = re.sub(r"://[^/\s]*@", "://", text.replace(self.uri, self.public_uri))
        for secret in sorted(self._secrets(), key=len, reverse=True):
            # A very short one would also match the middle of ordinary words.
            edge = r"\b" if len(secret) < 6 and secret.isalnum() else ""
            text = re.sub(edge + re.escape(secret) + edge, "***", text)
        return text

    def _address(self) -> dict[str, str]:
        match = None if self.uri.startswith(_LOCAL) else _ADDRESS.fullmatch(self.uri)
        return match.groupdict("") if match else {}

    def _secrets(self) -> set[str]:
        address = self._address()
        named = [*os.environ.items(), *parse_qsl(address.get("query", "")[1:])]
        secrets = {
            value
            for name, value in named
            if _SECRET_NAME.search(name) and name not in ("PWD", "OLDPWD")
        }
        user, password = self.login or (
            os.environ.get("MLFLOW_TRACKING_USERNAME", ""),
            os.environ.get("MLFLOW_TRACKING_PASSWORD", ""),
        )
        if self.login or password:
            header = base64.b64encode(os.fsencode(f"{user}:{password}")).decode()
            secrets |= {password or user, address.get("login", ""), header}
        return (secrets | {quote(os.fsencode(secret), safe="") for secret in secrets}) - {""}


def sqlite_uri(path: Path) -> str:
    # Whether `%` and `?` in a path need escaping depends on SQLAlchemy's version.
    from sqlalchemy.engine import URL

    return URL.create("sqlite", database=path.as_posix()).render_as_string()
