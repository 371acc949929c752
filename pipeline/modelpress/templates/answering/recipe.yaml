# Extractive question answering from Hugging Face, at any batch and length. It needs `transformers`.
version: 1
name: answerer

model:
  uses: transformers
  name: distilbert/distilbert-base-cased-distilled-squad   # Or a save_pretrained folder.
  task: {uses: question-answering, handle_impossible_answer: false}   # True for SQuAD 2.

data:
  uses: squad
  path: questions.json             # Replace these few with a thousand of yours, or JSON Lines.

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
