"""The names in a build's files."""

FILE, WEIGHTS = "model.xml", "model.bin"
ENCODER, DECODER = "encoder.xml", "decoder.xml"
CACHED_ATTENTION = ("CachedAttention", "modelpress")
"""An op and its domain, in the ONNX file that a decoder is converted from."""
BEAMS = "beam_idx"
"""The decoder's input that says which of its sequences go on. Without it, nothing is fused."""
