<?xml version="1.0" encoding="utf-8"?>
<testsuites tests="4" failures="0" errors="0" skipped="2" name="gated" time="12.818">
  <testsuite tests="2" failures="0" errors="0" skipped="2" name="gated.gates">
    <testcase classname="gated.gates" name="top1 [onnx-fp32]">
      <skipped message="there is no earlier passing run to compare with">there is no earlier passing run to compare with</skipped>
    </testcase>
    <testcase classname="gated.gates" name="kl [onnx-weights]">
      <skipped message="there is no earlier passing run to compare with">there is no earlier passing run to compare with</skipped>
    </testcase>
  </testsuite>
  <testsuite tests="2" failures="0" errors="0" skipped="0" name="gated.validation">
    <testcase classname="gated.validation" name="onnx-fp32" />
    <testcase classname="gated.validation" name="onnx-weights" />
  </testsuite>
</testsuites>
