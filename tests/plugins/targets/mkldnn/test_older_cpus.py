"""What oneDNN does on lesser CPUs. It reads its limit once, so each test starts a process."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from torch import nn

from tests.zoo import max_error


def python_limited_to(isa, *arguments):
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": isa}
    command = [sys.executable, *arguments]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def test_the_kernels_are_as_exact_without_vnni():
    names = "test_algorithms.py", "primitives/test_steps.py"
    files = [Path(__file__).parent / name for name in names]
    result = python_limited_to("AVX2", "-m", "pytest", "-q", "-p", "no:cacheprovider", *files)
    assert " passed" in result.stdout


@pytest.mark.filterwarnings("ignore:this CPU has no bf16")
def test_bf16_is_right_on_avx512_without_its_instructions(make, noise, tmp_path):
    made, x = make(nn.Conv2d(70, 70, 1), [1, 70, 5, 1], precision="bf16"), noise(1, 70, 5, 1)
    np.save(path := tmp_path / "array.npy", x)
    script = """if True:
        import sys, numpy, modelpress
        numpy.save(sys.argv[2], modelpress.load(sys.argv[1])(numpy.load(sys.argv[2]))[0])
    """
    result = python_limited_to("AVX512_CORE", "-c", script, made.build.folder, path)
    assert "runs unfused, in float32" in result.stderr
    assert max_error(np.load(path), made.simulate(x)[0]) < 0.01
