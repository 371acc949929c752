"""The public reader of pnnx files. The target's own modules are private."""

from modelpress_plugins.targets.pnnx.runtime import PnnxModel

__all__ = ["PnnxModel"]
