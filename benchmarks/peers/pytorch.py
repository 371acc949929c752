"""What PyTorch itself offers. None of it can be saved, so each is prepared when it is loaded."""

import os

import torch


def _on_arrays(function, memory_format=torch.contiguous_format):
    def tensor(array):
        x = torch.from_numpy(array)
        return x.contiguous(memory_format=memory_format) if x.ndim == 4 else x

    def run(*arrays):
        with torch.no_grad():
            return [function(*map(tensor, arrays)).numpy()]

    return run


def eager(module, example_inputs, folder):
    return _on_arrays(module)


def optimized_for_inference(module, example_inputs, folder):
    with torch.no_grad():
        tensors = tuple(map(torch.from_numpy, example_inputs))
        traced = torch.jit.trace(module, tensors, check_trace=False)
        return _on_arrays(torch.jit.optimize_for_inference(traced))


def compiled(module, example_inputs, folder):
    """With freezing and channels-last. `folder` keeps the compiled kernels."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder.resolve())
    from torch._inductor import config

    config.freezing = True
    module = module.to(memory_format=torch.channels_last)
    return _on_arrays(torch.compile(module, dynamic=False), torch.channels_last)
