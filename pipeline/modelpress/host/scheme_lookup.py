"""From a scheme's name to its declaration, in a stage's options and on a graph."""

from typing import Annotated, Any

from pydantic import GetPydanticSchema, PlainSerializer, PlainValidator

from modelpress.errors import InputError
from modelpress.host.registry import registry
from modelpress.host.schemes import Scheme


def _find(name: Any) -> Scheme:
    try:
        return registry().find(Scheme, str(name))
    except InputError as error:
        raise ValueError(str(error)) from error


InstalledScheme = Annotated[
    Scheme,
    PlainValidator(_find),
    PlainSerializer(lambda scheme: scheme.name),
    GetPydanticSchema(
        get_pydantic_json_schema=lambda *_: {"type": "string", "enum": registry().names(Scheme)}
    ),
]
"""An option that a recipe gives as a name, and a stage reads as a `Scheme`.

All of the declaration is part of the stage's cache key.
"""


class GraphScheme(str):
    """What `Graph.scheme` holds: a scheme's name, with the attributes of its `Scheme`."""

    _declaration: Scheme | None = None

    @classmethod
    def of(cls, scheme: "Scheme | str") -> "GraphScheme":
        if isinstance(scheme, GraphScheme):
            return scheme
        if isinstance(scheme, str):
            return cls(scheme)
        named = cls(scheme.name)
        named._declaration = scheme
        return named

    @property
    def declaration(self) -> Scheme | None:
        """The one that the graph was given, or else the installed one of this name, if any."""
        if self._declaration is None and self in registry().names(Scheme):
            return registry().find(Scheme, str(self))
        return self._declaration

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        # A stage may use a name of its own. All that is known then is that it has integer weights.
        return getattr(self.declaration or Scheme(name=str(self)), attribute)
