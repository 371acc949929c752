"""The path at which earlier releases documented `PnnxModel`."""

from modelpress_plugins.pnnx import PnnxModel as PnnxModel
