"""How each canonical op is written in ONNX, by family. A module's `RULES` are found here."""

import importlib
import pkgutil

from modelpress_plugins.targets.onnx.emitter import Rule

RULES: dict[str, Rule] = {}
for module in pkgutil.iter_modules(__path__, f"{__name__}."):
    RULES |= getattr(importlib.import_module(module.name), "RULES", {})
