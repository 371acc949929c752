# MobileNetV3 for phones: LiteRT in float32 and int8, and ncnn in fp16 and int8.
# For top-1, give labelled photos: deploy run recipes/mobile.yaml --set data.path=FOLDER
version: 1
name: mobilenetv3
model: {uses: timm, name: mobilenetv3_large_100.ra_in1k}
data: {uses: images, calibration: 100}
stages:
  - uses: torchscript
  - {uses: simplify, id: fp32}
  - {uses: litert, id: litert-fp32}
  - {uses: ncnn, id: ncnn-fp16, precision: fp16}
  - uses: quantize
    id: int8-litert
    scheme: litert
    exclude: [conv_stem, blocks.0.0.conv_dw]  # The channels between them are too unlike for a grid.
    max_kl: 0.004  # The default budget costs this network nearly the whole point of the gate.
  - {uses: litert, id: litert-int8}
  - {uses: quantize, id: int8-ncnn, from: fp32, scheme: ncnn}
  - {uses: ncnn, id: ncnn-int8}
  - uses: validate
  - uses: evaluate
  - uses: benchmark
gates:
  - {metric: kl, max: 0.1}
  - {metric: top1_drop, max: 1.0, optional: true}
