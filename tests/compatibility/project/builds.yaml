# Every target, in every precision and scheme that it takes.
version: 1
name: builds
model: {uses: python, factory: model.py:build, inputs: [[batch, 2, 4, 4]], labels: [a, b, c, d, e, f]}
data: {uses: python, factory: model.py:samples, calibration: 40}
stages:
  - uses: torchscript
  - {uses: simplify, id: fp32}
  - {uses: mkldnn, id: mkldnn-fp32}
  - {uses: mkldnn, id: mkldnn-bf16, precision: bf16}
  - {uses: ncnn, id: ncnn-fp32}
  - {uses: ncnn, id: ncnn-fp16, precision: fp16}
  - {uses: onnx, id: onnx-fp32}
  - {uses: openvino, id: openvino-fp32}
  - {uses: openvino, id: openvino-bf16, precision: bf16}
  - {uses: pnnx, id: pnnx-fp32}
  - {uses: quantize, id: affine, from: fp32, scheme: affine}
  - {uses: mkldnn, id: mkldnn-affine}
  - {uses: onnx, id: onnx-affine}
  - {uses: openvino, id: openvino-affine}
  - {uses: quantize, id: ncnn, from: fp32, scheme: ncnn}
  - {uses: ncnn, id: ncnn-ncnn}
  - {uses: quantize, id: dynamic, from: fp32, scheme: dynamic}
  - {uses: onnx, id: onnx-dynamic}
  - {uses: openvino, id: openvino-dynamic}
  - {uses: quantize, id: weights, from: fp32, scheme: weights}
  - {uses: onnx, id: onnx-weights}
  - {uses: openvino, id: openvino-weights}
  - {uses: quantize, id: weights4, from: fp32, scheme: weights, bits: 4}
  - {uses: onnx, id: onnx-weights4}
  - {uses: openvino, id: openvino-weights4}
  - uses: validate
