# DETR with a ResNet-50, in float32 and int8. Each photo keeps its shape, as in transformers.
# For mAP, give labelled photos:
#   deploy run recipes/detr.yaml --set data.path=instances_val2017.json --set data.images=FOLDER
version: 1
name: detr
model: {uses: transformers, name: facebook/detr-resnet-50, task: object-detection}
data: {uses: coco, calibration: 20}
stages:
  - uses: torchscript
  - {uses: simplify, id: fp32}
  - {uses: onnx, id: onnx-fp32}
  - {uses: quantize, id: int8}
  - {uses: onnx, id: onnx-int8}
  - {uses: openvino, id: openvino-int8}
  - {uses: validate, samples: 4}
  - uses: evaluate
  - uses: benchmark
gates:
  - {metric: box_agreement, min: 80}
  - {metric: map_drop, max: 1.0, optional: true}
