# Remove channels, win the accuracy back by distillation, then quantize.
# Distillation wants thousands of your own images. The sample photos only show the way.
version: 1
name: resnet18-pruned

model: {uses: timm, name: resnet18.a1_in1k}

data:
  uses: images
  # path: photos                   # Labels help, and are not needed.
  calibration: 50
  train: 150                       # Or a folder of its own: {path: training-photos}
  tuning: 30                       # Distillation keeps the weights that do best on these.

stages:
  - uses: torchscript
  - {uses: simplify, id: fp32}
  - {uses: onnx, id: onnx-fp32}
  - {uses: prune, macs: 0.8}       # Or a measured goal, such as `speedup: 1.5`.
  - {uses: distill, epochs: 2}     # Add `device: cuda` if you have one.
  - {uses: onnx, id: onnx-pruned}
  - uses: quantize
  - {uses: onnx, id: onnx-pruned-int8}
  - uses: validate
  - uses: evaluate
  - uses: benchmark

gates:
  - {metric: top1_drop, max: 1.0, optional: true}
