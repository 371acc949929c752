# A small ResNet on Fashion-MNIST (by Zalando Research): pruned, distilled, then quantized.
# The model is trained on first use. The images come from Debian's dataset-fashion-mnist, or from
# the folder that FASHION_MNIST names.
version: 1
name: fashion-prune
model:
  uses: python
  factory: fashion_mnist.py:resnet
  inputs: [[1, 1, 28, 28]]
  labels: [T-shirt/top, Trouser, Pullover, Dress, Coat, Sandal, Shirt, Sneaker, Bag, Ankle boot]
data:
  uses: python
  factory: fashion_mnist.py:images
  args: {split: test}
  # These three share out the training images, which leaves all test images for evaluation.
  calibration: {args: {split: train}, count: 500}
  tuning: {args: {split: train}, count: 1000}
  train: {args: {split: train}}
stages:
  - uses: torchscript
  - {uses: simplify, id: fp32}
  - {uses: onnx, id: onnx-fp32}
  - {uses: prune, macs: 0.45}
  - {uses: distill, epochs: 8, batch_size: 128, augment: [flip]}
  - {uses: onnx, id: onnx-pruned}
  - {uses: quantize, id: int8}
  - {uses: onnx, id: onnx-pruned-int8}
  - uses: validate
  - uses: evaluate
  - uses: benchmark
gates:
  - {metric: top1, min: 92, builds: [onnx-fp32]}
  - {metric: top1_drop, max: 0.5, builds: [onnx-pruned, onnx-pruned-int8]}
  # Half of the source's 13,932,288.
  - {metric: macs, max: 6966144, builds: [onnx-pruned, onnx-pruned-int8]}
