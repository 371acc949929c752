# ViT-B/16, in float32 and int8, and in int8 with fewer tokens.
# For top-1, give labelled photos: deploy run recipes/vit.yaml --set data.path=FOLDER
version: 1
name: vit
model: {uses: transformers, name: google/vit-base-patch16-224}
data: {uses: images, calibration: 100}
stages:
  - uses: torchscript
  - {uses: simplify, id: fp32}
  - {uses: onnx, id: onnx-fp32}
  - {uses: mkldnn, id: mkldnn-fp32}
  - {uses: quantize, id: int8}
  - {uses: onnx, id: onnx-int8}
  - {uses: openvino, id: openvino-int8}
  - {uses: merge-tokens, id: merged, from: fp32, macs: 0.58}
  - {uses: quantize, id: merged-int8}
  - {uses: openvino, id: openvino-merged, int8_attention: true}
  - uses: validate
  - uses: evaluate
  - uses: benchmark
gates:
  - {metric: kl, max: 0.1}
  - {metric: top1_drop, max: 1.0, optional: true}
