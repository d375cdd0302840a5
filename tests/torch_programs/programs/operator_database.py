"""Entries of PyTorch's own operator database, forward and backward, in a seeded order."""

import itertools
import os
import random
import warnings

import torch
from support import note
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves

# These return memory that nobody wrote.
UNINITIALIZED = {
    "empty",
    "empty_like",
    "empty_permuted",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
    "resize_",
    "resize_as_",
}

# Making a sample runs operators too, at some 10 ms each when all of them evict.
SAMPLES_MADE, SAMPLES_RUN = 4, 2

ENTRIES = [
    info
    for info in op_db
    if info.supported_dtypes("cpu")
    and info.name not in UNINITIALIZED
    # These list CPU types but need CUDA.
    and not info.name.startswith(("jiterator", "torch._scaled_mm_v2"))
]
random.Random(int(os.environ.get("OP_DB_SEED", "0"))).shuffle(ENTRIES)


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _inputs(sample):
    return _tensors([sample.input, sample.args, sample.kwargs])


def _forward_and_backward(info, sample):
    result = info(sample.input, *sample.args, **sample.kwargs)
    outputs = [x for x in _tensors(sample.output_process_fn_grad(result)) if x.requires_grad]
    leaves = [x for x in _inputs(sample) if x.requires_grad]
    gradients = ()
    if outputs and leaves:
        slopes = [torch.randn_like(x) if x.layout == torch.strided else x for x in outputs]
        gradients = torch.autograd.grad(outputs, leaves, slopes, allow_unused=True)
    return result, gradients, _inputs(sample)


def entry(index, device="cpu"):
    if int(index) >= len(ENTRIES):
        note(operator=None)
        return None
    info = ENTRIES[int(index)]
    note(operator=info.full_name)
    # It calls a custom operator, after which no page of a GPU would be unmapped.
    if device != "cpu" and "linear_cross_entropy" in info.name:
        return None
    dtypes = info.supported_dtypes("cpu")
    dtype = torch.float32 if torch.float32 in dtypes else min(dtypes, key=str)
    differentiable = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        made = info.sample_inputs(device, dtype, requires_grad=differentiable)
        # The first samples are often scalars or empty.
        samples = sorted(
            itertools.islice(made, SAMPLES_MADE),
            key=lambda sample: -sum(x.numel() for x in _inputs(sample)),
        )
        return [_forward_and_backward(info, sample) for sample in samples[:SAMPLES_RUN]]
