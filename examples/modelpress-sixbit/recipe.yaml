version: 1
name: sixbit
model:
  uses: python
  factory: model.py:make
  inputs: [[1, 3, 16, 16]]
  preprocess: {resize: [16, 16]}
data: {uses: images, crops: 40, calibration: 20}
stages:
  - uses: torchscript
  - uses: simplify
  - {uses: quantize, scheme: sixbit}
  - uses: onnx
  - uses: validate
