# A text classifier from Hugging Face, with dynamic batch and length. It needs `transformers`.
version: 1
name: distilbert

model:
  uses: transformers
  name: distilbert/distilbert-base-uncased-finetuned-sst-2-english   # Or a save_pretrained folder.

data:
  uses: text
  path: sentences.csv              # Replace these few with hundreds of yours; `label` is optional.

stages:
  - uses: torchscript
  - {uses: simplify, id: fp32}
  - {uses: onnx, id: onnx-fp32}
  - {uses: quantize, id: int8, scheme: dynamic}   # Or `scheme: weights, bits: 4` for size.
  - {uses: onnx, id: onnx-int8}
  - uses: validate
  - uses: evaluate
  - uses: benchmark

gates:
  - {metric: agreement, min: 99}
