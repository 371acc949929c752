"""A build with the code that serves it, as a Python package that needs no modelpress."""
