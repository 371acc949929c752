"""Rules from ATen ops to canonical ops, by family. Importing a family registers its rules."""

import importlib
import pkgutil

from modelpress.aten.rules.table import apply, as_declared, find

__all__ = ["apply", "as_declared", "find"]

for _family in pkgutil.iter_modules(__path__, prefix=f"{__name__}."):
    importlib.import_module(_family.name)
