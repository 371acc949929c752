# Your own segmentation network. Edit model.py, then the commented lines below.
# Until you give `weights`, the model has random ones.
version: 1
name: my-segmenter

model:                             # Or only: {uses: transformers, name: YOUR/segformer}
  uses: python
  factory: model.py:build
  # weights: best.pth              # A state_dict, a training checkpoint or a safetensors file.
  task: image-segmentation         # Or: {uses: image-segmentation, ignore_label: 0}
  inputs: [[1, 3, 128, 128]]
  preprocess:                      # As in your validation transform.
    fit: stretch                   # `contain` keeps the photo's shape, and pads it.
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]
  labels: [background, road, car]  # In the order of the model's channels, or a file of names.

data:
  uses: images                     # Photos alone give mask_agreement. For miou, write `masks`,
  # path: photos                   # and give both folders.
  # masks: masks                   # A PNG of class indices for each photo, of the same name.

stages:
  - uses: torchscript
  - {uses: simplify, id: fp32}
  - {uses: onnx, id: onnx-fp32}
  - {uses: quantize, id: int8}
  - {uses: onnx, id: onnx-int8}
  - uses: validate
  - uses: evaluate
  - uses: benchmark

gates:
  - {metric: mask_agreement, min: 90}
  - {metric: miou_drop, max: 1.0, optional: true}
