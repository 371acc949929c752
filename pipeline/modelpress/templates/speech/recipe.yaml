# A speech recognizer from Hugging Face. It needs `transformers`.
version: 1
name: speech

model:
  uses: transformers
  name: openai/whisper-tiny        # Or a CTC model, such as facebook/wav2vec2-base-960h.
  task:
    uses: automatic-speech-recognition
    # language: french             # Whisper otherwise detects it in each clip.

data:
  uses: audio                      # Without a path, synthetic sounds stand in.
  # path: clips                    # WAV, FLAC, MP3 or Ogg, and a metadata.csv of file_name,text.
  calibration: 12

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
