"""A torch device that computes on the CPU, and refuses what a GPU refuses.

Its tensors cannot become arrays or meet the CPU's. Registering it changes the whole process, so
`python -m tests.ops.other_device` runs the stages on it, and prints their errors as JSON.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from modelpress.api import Context, execute, simulated
from modelpress.testing import import_graph, run_stage, small_model, split_of

aten, NAME = torch.ops.aten, "privateuseone"
CROSSING = (aten._to_copy, aten.copy_, aten.index, aten.index_put, aten.index_put_)


class Far(torch.Tensor):
    calls = 0

    def __new__(cls, near):
        made = cls._make_wrapper_subclass(
            cls,
            near.shape,
            near.stride(),
            near.storage_offset(),
            dtype=near.dtype,
            device=f"{NAME}:0",
        )
        made.near = near
        return made

    __torch_function__ = torch._C._disabled_torch_function_impl

    def numpy(self, force=False):
        assert force, "a tensor on the device was read as an array"
        return self.detach().cpu().numpy()

    @classmethod
    def __torch_dispatch__(cls, op, types, args, kwargs=None):
        cls.calls += 1
        kwargs = dict(kwargs or {})
        near = [x for x in tree_leaves((args, kwargs)) if type(x) is torch.Tensor and x.ndim]
        assert not near or op.overloadpacket in CROSSING, f"{op} got tensors on two devices"
        device = kwargs.pop("device", None)
        inner = tree_map(lambda x: x.near if isinstance(x, Far) else x, (args, kwargs))
        result = op(*inner[0], **inner[1])
        if op._schema.is_mutable:
            return args[0]
        if device is not None and device.type == "cpu":
            return result
        return tree_map(lambda x: Far(x) if torch.is_tensor(x) else x, result)


def register():
    _setup_privateuseone_for_python_backend()
    library = torch.library.Library("aten", "IMPL")
    for op in (aten.empty.memory_format, aten.empty_strided.default):

        def make(*args, op=op, **kwargs):
            return Far(op(*args, **kwargs | {"device": "cpu", "pin_memory": None}))

        library.impl(op, make, "PrivateUse1")
    return library


def main():
    _kept, model = register(), small_model()
    samples = np.concatenate([model.random_inputs(seed)[0] for seed in range(12)])
    graph, errors = import_graph(model), {}

    def compare(name, run):
        before = Far.calls
        there, here = run(NAME), run("cpu")
        errors[name] = float(abs(there - here).max() / abs(here).max()), Far.calls - before

    def stage(name, **options):
        def run(device):
            with tempfile.TemporaryDirectory() as folder:
                context = Context(Path(folder), model, {"calibration": split_of(samples)})
                result = run_stage(name, graph, context, device=device, **options)
            return execute(simulated(result), [samples[:1]])[0]

        compare(name, run)

    compare("source", lambda device: model.run_on(device)([samples[:1]])[0])
    stage("quantize")
    stage("prune", blocks=1)  # Gradients, which weigh channels, would ask for a real driver.
    print(json.dumps(errors))


if __name__ == "__main__":
    main()
