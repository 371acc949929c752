# A small language model from Hugging Face, with 4-bit weights. It needs `transformers`.
version: 1
name: generation

model:
  uses: transformers
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  task: {uses: text-generation, sample_tokens: 64}   # With more text, take 512.

data:
  uses: text
  path: prose.txt                  # Give 20,000 words or more, like the model's work.
  calibration: 4

stages:
  - uses: torchscript
  - uses: simplify
  - {uses: quantize, id: int4, scheme: weights, bits: 4, max_mb: 110}
  - {uses: onnx, id: onnx-int4}
  - uses: validate
  - uses: evaluate
  - uses: benchmark

gates:
  - {metric: kl, max: 0.2}
