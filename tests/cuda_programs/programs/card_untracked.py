"""Gives the sign of an untracked kernel that the first argument names, and then spills."""

import ctypes
import sys

import torch
from on_gpu import is_numbered, numbered, push_out


def exchange_table(tensor):
    open_capsule = ctypes.pythonapi.PyCapsule_GetPointer
    open_capsule.restype = ctypes.POINTER(ctypes.c_void_p)
    open_capsule.argtypes = [ctypes.py_object, ctypes.c_char_p]
    table = open_capsule(torch.Tensor.__dlpack_c_exchange_api__, b"dlpack_exchange_api")
    take_borrowed = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(table[5])
    taken = (ctypes.c_void_p * 8)()
    assert take_borrowed(tensor, taken) == 0
    assert taken[0] is not None


def jiterator(tensor):
    source = "template <typename T> T same(T x) { return x; }"
    torch.cuda.jiterator._create_jit_fn(source)(tensor[:0].float())


def library(_):
    ctypes.CDLL(sys.argv[2])


kept = numbered(8)
globals()[sys.argv[1]](kept)
push_out()
assert is_numbered(kept)
