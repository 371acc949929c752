# A named-entity tagger from Hugging Face, with dynamic batch and length. It needs `transformers`.
version: 1
name: tagger

model:
  uses: transformers
  name: dslim/bert-base-NER        # Or a save_pretrained folder.
  task: {uses: token-classification, aggregation_strategy: first}   # One tag for each word.

data:
  uses: conll
  path: sentences.conll            # Replace these few with a thousand of yours, or JSON Lines.

stages:
  - uses: torchscript
  - {uses: simplify, id: fp32}
  - {uses: onnx, id: onnx-fp32}
  - {uses: quantize, id: int8, scheme: dynamic}
  - {uses: onnx, id: onnx-int8}
  - uses: validate
  - uses: evaluate
  - uses: benchmark

gates:
  - {metric: f1_drop, max: 0.5}
