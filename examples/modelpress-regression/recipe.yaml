version: 1
name: regression
model: {uses: python, factory: "model.py:net", inputs: [[batch, 8]], task: regression}
data: {uses: python, factory: "model.py:samples", calibration: 100, train: 200}
stages:
  - uses: torchscript
  - {uses: prune, macs: 0.5, refit: false}
  - {uses: distill, epochs: 10}
  - uses: quantize
  - uses: onnx
  - uses: validate
  - uses: evaluate
gates:
  - {metric: mae_drop, max: 0.1}
