# A cross-encoder that scores passages for a query. It needs `transformers`.
version: 1
name: reranker

model:
  uses: transformers
  name: cross-encoder/ms-marco-MiniLM-L6-v2   # Or a folder with a classifier of one label.
  task: text-ranking

data:
  uses: text
  path: passages.csv               # Made up and model-labelled. Replace them with hundreds of yours.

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
  - {metric: rank_agreement, min: 99}   # With enough queries, add {metric: ndcg10_drop, max: 0.5}.
