"""Kernels on oneDNN primitives that are made once and kept.

torch's operators describe a primitive, look it up and wrap its buffers anew in every call, on one
thread while the others wait. Here the same library is called through its C interface instead.
"""
