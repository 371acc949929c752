# An object detector from Hugging Face. It needs `transformers`.
version: 1
name: detector

model:
  uses: transformers
  name: facebook/detr-resnet-50
  task: object-detection
  preprocess: {resize: 480, longest_side: 800}   # Remove it for the published 800 and 1333.
# For a detector of your own, say how to read its outputs: yolo, detr or boxes.
#  uses: python
#  factory: model.py:make
#  inputs: [[1, 3, 640, 640]]
#  labels: [cat, dog]
#  task: {uses: object-detection, layout: yolo}

data:
  uses: coco                       # Without a path, a few sample photos stand in.
  # path: instances_val.json       # Or a YOLO data.yaml, or a folder of photos.
  # images: val
  calibration: 20                  # A hundred of your own photos are better.

stages:
  - uses: torchscript
  - {uses: simplify, id: fp32}
  - {uses: onnx, id: onnx-fp32}
  - {uses: quantize, id: int8}
  - {uses: onnx, id: onnx-int8}
  - {uses: validate, samples: 4}
  - uses: evaluate
  - uses: benchmark

gates:
  - {metric: box_agreement, min: 80}
  - {metric: map_drop, max: 1.0, optional: true}
