# Sentence embeddings, pooled and normalized as the repository says. It needs `transformers`.
version: 1
name: embeddings

model:
  uses: transformers
  name: sentence-transformers/all-MiniLM-L6-v2   # Or a folder that sentence-transformers saved.
  task: feature-extraction

data:
  uses: text
  path: pairs.csv                  # Made up and model-labelled. Replace them with hundreds of yours.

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
  - {metric: cosine, min: 0.99}    # With enough pairs, add {metric: spearman_drop, max: 0.2}.
