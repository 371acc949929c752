version: 1
name: snr
model: {uses: python, factory: "model.py:net", inputs: [[batch, 64]]}
data: {uses: python, factory: "model.py:samples", calibration: 40, tuning: 20}
stages:
  - uses: torchscript
  - uses: search
    minimize: size_mb
    subject_to: [{metric: snr_db, min: 35}]
    stages:
      - {uses: quantize, scheme: weights, bits: {choose: [4, 8]}}
      - uses: onnx
  - uses: validate
  - {uses: evaluate, output: null, metrics: [snr_db]}
gates:
  - {metric: snr_db, min: 35, max_regression: 1}
