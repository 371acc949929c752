# ResNet-50 for every target, in float32 and int8.
# For top-1, give labelled photos: deploy run recipes/resnet.yaml --set data.path=FOLDER
version: 1
name: resnet50
model: {uses: timm, name: resnet50.a1_in1k}
data: {uses: images, calibration: 100}
stages:
  - uses: torchscript
  - {uses: simplify, id: fp32}
  - {uses: onnx, id: onnx-fp32}
  - {uses: mkldnn, id: mkldnn-fp32}
  - uses: pnnx
  - {uses: ncnn, id: ncnn-fp32}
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
  - {metric: top1_drop, max: 1.0, optional: true}
