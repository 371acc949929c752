<?xml version="1.0" encoding="utf-8"?>
<testsuites tests="18" failures="0" errors="0" skipped="0" name="builds" time="52.153">
  <testsuite tests="0" failures="0" errors="0" skipped="0" name="builds.gates" />
  <testsuite tests="18" failures="0" errors="0" skipped="0" name="builds.validation">
    <testcase classname="builds.validation" name="mkldnn-fp32" />
    <testcase classname="builds.validation" name="mkldnn-bf16" />
    <testcase classname="builds.validation" name="ncnn-fp32" />
    <testcase classname="builds.validation" name="ncnn-fp16" />
    <testcase classname="builds.validation" name="onnx-fp32" />
    <testcase classname="builds.validation" name="openvino-fp32" />
    <testcase classname="builds.validation" name="openvino-bf16" />
    <testcase classname="builds.validation" name="pnnx-fp32" />
    <testcase classname="builds.validation" name="mkldnn-affine" />
    <testcase classname="builds.validation" name="onnx-affine" />
    <testcase classname="builds.validation" name="openvino-affine" />
    <testcase classname="builds.validation" name="ncnn-ncnn" />
    <testcase classname="builds.validation" name="onnx-dynamic" />
    <testcase classname="builds.validation" name="openvino-dynamic" />
    <testcase classname="builds.validation" name="onnx-weights" />
    <testcase classname="builds.validation" name="openvino-weights" />
    <testcase classname="builds.validation" name="onnx-weights4" />
    <testcase classname="builds.validation" name="openvino-weights4" />
  </testsuite>
</testsuites>
