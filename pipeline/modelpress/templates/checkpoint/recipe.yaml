# Your own image classifier. Edit model.py, then the commented lines below.
# Until you give `weights`, the model has random ones.
version: 1
name: my-model

model:
  uses: python
  factory: model.py:build
  # weights: best.pth              # A state_dict, a training checkpoint or a safetensors file.
  inputs: [[1, 3, 224, 224]]       # Write `batch` in place of the 1 for any batch size.
  preprocess:                      # As in your validation transform.
    resize: 256
    crop: 224
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]
  labels: [cat, dog]               # In the order of the model's outputs, or a file of names.

data:
  uses: images
  # path: photos                   # A folder per class, named as in `labels`.
  # calibration: 100               # Default: 100 of the images, or half if they are few.

stages:
  - uses: torchscript              # Add `mode: script` if forward() branches on its data.
  - {uses: simplify, id: fp32}
  - {uses: onnx, id: onnx-fp32}
  - {uses: quantize, id: int8}
  - {uses: onnx, id: onnx-int8}
  - uses: validate
  - uses: evaluate
  - uses: benchmark

gates:
  - {metric: kl, max: 0.1}
  - {metric: top1_drop, max: 1.0, optional: true}
