"""One rule per op: `rule(net, **arguments)` returns a tensor for each output.

The arguments are the node's, with a `Tensor` for each value and an integer or `DynamicSize` for
each size. A rule raises `Inexpressible` rather than be wrong. Every module here has a
table `RULES`, by op.
"""

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

RULES: dict[str, Callable[..., Any]] = {}
for _module in pkgutil.iter_modules(__path__):
    RULES |= importlib.import_module(f"{__name__}.{_module.name}").RULES
