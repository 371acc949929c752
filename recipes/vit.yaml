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
  - {uses: validate, from: [onnx-fp32, mkldnn-fp32, onnx-int8, openvino-int8]}
  # Merging is meant to lose a little, and loses most on the sample photos, which show no class.
  - {uses: validate, id: validate-merged, from: openvino-merged, max_spread_error: 0.8}
  - uses: evaluate
  - uses: benchmark
gates:
  - {metric: kl, max: 0.1, builds: [onnx-fp32, mkldnn-fp32, onnx-int8, openvino-int8]}
  - {metric: kl, max: 0.15, builds: [openvino-merged]}
  - {metric: top1_drop, max: 1.0, optional: true}
