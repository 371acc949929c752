# DistilBERT for sentiment, with dynamic batch and length.
# For your own sentences: --set 'data={uses: text, path: reviews.csv}'
version: 1
name: distilbert
model: {uses: transformers, name: distilbert/distilbert-base-uncased-finetuned-sst-2-english}
data:
  uses: python
  factory: reviews.py:sentences
  args: {count: 1100}
  calibration: 500  # Short sentences hold few tokens, and rounding is fitted to 3,072 inputs.
stages:
  - uses: torchscript
  - {uses: simplify, id: fp32}
  - {uses: onnx, id: onnx-fp32}
  - {uses: mkldnn, id: mkldnn-fp32}
  - {uses: quantize, id: int8, scheme: dynamic}
  - {uses: onnx, id: onnx-int8}
  - uses: validate
  - uses: evaluate
  - uses: benchmark
gates:
  - {metric: agreement, min: 99}
