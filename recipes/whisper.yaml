# Whisper-tiny in float32 and int8. Synthetic sounds stand in for speech.
# For word error rates, give a folder of clips with a metadata.csv of file_name and text:
#   deploy run recipes/whisper.yaml --set data.path=FOLDER
version: 1
name: whisper
model: {uses: transformers, name: openai/whisper-tiny, task: automatic-speech-recognition}
data: {uses: audio, calibration: 12}
stages:
  - uses: torchscript
  - {uses: simplify, id: fp32}
  - {uses: onnx, id: onnx-fp32}
  - {uses: quantize, id: int8, scheme: weights}
  - {uses: onnx, id: onnx-int8}
  - {uses: validate, samples: 4}
  - uses: evaluate
  - uses: benchmark
gates:
  - {metric: wer_drop, max: 1.0, optional: true}
