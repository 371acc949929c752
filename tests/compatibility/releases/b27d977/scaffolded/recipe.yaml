version: 1
name: example
model:
  uses: python
  factory: example/model.py:make
  inputs: [[1, 3, 32, 32]]
stages:
  - uses: torchscript
  - uses: simplify
  - uses: scaffolded
  - uses: onnx
  - uses: validate
gates:
  - {metric: max_error, max: 0.001}
