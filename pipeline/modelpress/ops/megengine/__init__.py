"""MegEngine's convolution operators, which the NumPy reference of `convolution` runs on."""
