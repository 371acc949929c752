# A model for phones and boards: ncnn with fp16 weights, and in int8.
version: 1
name: resnet18-edge

model: {uses: timm, name: resnet18.a1_in1k}

data:
  uses: images
  # path: photos                   # Calibrate on photos like those that the device will see.
  calibration: 100

stages:
  - uses: torchscript
  - uses: simplify
  - {uses: ncnn, id: ncnn-fp16, precision: fp16}
  - {uses: quantize, scheme: ncnn}   # ncnn's int8 has a scheme of its own.
  - {uses: ncnn, id: ncnn-int8}
  - uses: validate
  - uses: evaluate
  - uses: benchmark                # On this machine: time the build on the device too.

gates:
  - {metric: kl, max: 0.1}
  - {metric: size_mb, max: 13, builds: [ncnn-int8]}
