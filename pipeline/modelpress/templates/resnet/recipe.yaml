# A pretrained ResNet, built for ONNX Runtime and OpenVINO, in float32 and int8.
#   deploy run recipe.yaml         build, check and measure
#   deploy plugins show quantize   list a stage's options
version: 1
name: resnet18                     # Results go to artifacts/resnet18/.

model: {uses: timm, name: resnet18.a1_in1k}

data:
  uses: images
  # path: photos                   # A folder per class. Without it, unlabelled sample photos serve.
  calibration: 100                 # These tune int8. The others are for evaluation alone.

stages:                            # Each takes the latest graph before it.
  - uses: torchscript
  - {uses: simplify, id: fp32}
  - {uses: onnx, id: onnx-fp32}
  - {uses: quantize, id: int8}
  - {uses: onnx, id: onnx-int8}
  - {uses: openvino, id: openvino-int8}
  - uses: validate                 # Does each build compute what the model does?
  - uses: evaluate                 # How much accuracy is lost?
  - uses: benchmark                # How much faster is it?

gates:                             # A miss exits with 1, and leaves `latest` where it was.
  - {metric: kl, max: 0.1}
  - {metric: top1_drop, max: 1.0, optional: true}   # Optional, as it needs labels.
