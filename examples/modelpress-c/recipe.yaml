version: 1
name: squareplus
model:
  uses: python
  factory: model.py:Net
  inputs: [[1, 3, 32, 32]]
  preprocess: {resize: [32, 32]}
data: {uses: images, crops: 20}
stages:
  - uses: torchscript
  - uses: simplify
  - uses: c
  - uses: onnx
  - uses: validate
  - uses: evaluate
  - {uses: benchmark, threads: 1, rounds: 2}
gates:
  - {metric: kl, max: 1.0e-6}
  - {metric: size_mb, max: 0.1, builds: [c]}
