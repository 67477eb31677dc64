"""What a kernel gives depends neither on the cache nor on what was compiled before it."""

import importlib
import pkgutil
import subprocess
import sys

from numba.core.dispatcher import Dispatcher

import countwise


def kernels():
    for found in pkgutil.walk_packages(countwise.__path__, "countwise."):
        if not found.name.endswith("__main__"):
            values = vars(importlib.import_module(found.name)).values()
            yield from (value for value in values if isinstance(value, Dispatcher))


def callees(kernel):
    named = (kernel.py_func.__globals__.get(name) for name in kernel.py_func.__code__.co_names)
    return [value for value in named if isinstance(value, Dispatcher) and value is not kernel]


def reorders(kernel):
    return bool(kernel.targetoptions.get("fastmath")) or any(map(reorders, callees(kernel)))


def test_reordered_arithmetic_is_compiled_into_its_callers():
    calls = {(caller, callee) for caller in kernels() for callee in callees(caller)}
    reordered = [call for call in calls if reorders(call[1])]
    assert reordered
    assert not [call for call in reordered if not call[1].targetoptions.get("forceinline")]


def test_no_kernel_takes_its_arithmetic_from_a_caller():
    assert {"fastmath" in kernel.targetoptions for kernel in kernels()} == {True}


def test_a_process_that_only_loads_kernels_gets_the_same_results():
    """Such a process never readies the compiler, so nothing in a kernel may need that."""
    script = """
import hashlib, countwise as cw
adata = cw.simulate.cell_types(120, 100)
result = cw.run(adata)
for method in ("pearson", "rand_quantile", "sanity_map", "dino", "glmpca", "countland_ima"):
    cw.embed(result, method, n_comps=2, key_added=method)
print(hashlib.sha256(b"".join(points.tobytes() for points in result.obsm.values())).hexdigest())
"""
    command = [sys.executable, "-c", script]
    compiled, loaded = (subprocess.run(command, capture_output=True, check=True) for _ in range(2))
    assert compiled.stdout == loaded.stdout
