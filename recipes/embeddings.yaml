# MiniLM sentence embeddings, pooled and normalized inside the graph.
# For your own texts, or pairs of texts with a score: --set data.path=pairs.csv
version: 1
name: embeddings
model:
  uses: transformers
  name: sentence-transformers/all-MiniLM-L6-v2
  task: feature-extraction
data: {uses: text, path: sentences.txt}
stages:
  - uses: torchscript
  - {uses: simplify, id: fp32}
  - {uses: onnx, id: onnx-fp32}
  - {uses: quantize, id: int8, scheme: dynamic}
  - {uses: onnx, id: onnx-int8}
  - {uses: openvino, id: openvino-int8}
  - uses: validate
  - uses: evaluate
  - uses: benchmark
gates:
  - {metric: cosine, min: 0.995}
