version: 1
name: example
model: {uses: python, factory: model.py:build, inputs: [[1, 2, 4, 4]], labels: [a, b, c]}
data: {uses: python, factory: model.py:samples, calibration: 40}
stages:
  - uses: torchscript
  - {uses: simplify, id: fp32}
  - {uses: mkldnn, id: mkldnn-fp32}
  - uses: pnnx
  - {uses: quantize, id: int8}
  - {uses: onnx, id: onnx-int8}
  - {uses: mkldnn, id: mkldnn-int8}
  - {uses: openvino, id: openvino-int8}
  - {uses: quantize, id: int8-symmetric, from: fp32, scheme: ncnn}
  - {uses: ncnn, id: ncnn-int8}
  - uses: validate
  - uses: evaluate
  - uses: benchmark
gates:
  - {metric: kl, max: 0.1}
  - {metric: top1_drop, max_regression: 1.0, optional: true}
