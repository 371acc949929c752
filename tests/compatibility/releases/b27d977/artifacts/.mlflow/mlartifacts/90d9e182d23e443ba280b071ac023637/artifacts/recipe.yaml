version: 1
name: gated
model:
  uses: python
  factory: model.py:build
  inputs:
  - - batch
    - 2
    - 4
    - 4
  labels:
  - a
  - b
  - c
  - d
  - e
  - f
data:
  uses: python
  factory: model.py:samples
  calibration: 40
stages:
- uses: torchscript
- uses: simplify
- uses: onnx
  id: onnx-fp32
- uses: quantize
  scheme: weights
- uses: onnx
  id: onnx-weights
- uses: validate
- uses: evaluate
- uses: benchmark
  rounds: 1
  threads: 1
gates:
- metric: top1
  max_regression: 0
  builds: onnx-fp32
- metric: kl
  max_regression: 5%
  builds: onnx-weights
register:
  build: onnx-fp32
  name: classifier
  alias: champion
