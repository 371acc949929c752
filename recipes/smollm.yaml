# SmolLM2 with a key-value cache, in int8 and int4. This project's manual stands in for text.
# For real figures, give prose like the model's work: --set data.path=prose.txt
version: 1
name: smollm
model:
  uses: transformers
  name: HuggingFaceTB/SmolLM2-135M-Instruct
data: {uses: text, path: ../docs, limit: 32, calibration: 24}
stages:
  - uses: torchscript
  - {uses: simplify, id: fp32}
  - {uses: quantize, id: int8, scheme: weights}
  - {uses: onnx, id: onnx-int8}
  - {uses: quantize, id: int4, from: fp32, scheme: weights, bits: 4, max_mb: 98}
  - {uses: onnx, id: onnx-int4}
  - {uses: openvino, id: openvino-int4}
  - uses: validate
  - uses: evaluate
  - uses: benchmark
