"""How programs are compiled for this host's devices, and where their arrays live."""

import contextlib
import enum
import functools
import math
import os
import re
from collections.abc import Callable, Iterator

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from pij._base.types import Tree
from pij._engine.feeding import Streamed

Program = Callable[..., Tree]
_Options = dict[str, int | bool | str]

# At its first operation JAX would take three quarters of a GPU, and starve a PyTorch model there.
if not {"XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"} & os.environ.keys():
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

_SHARED, _BY_RUN = PartitionSpec(), PartitionSpec("runs")


class Effort(enum.Enum):
    """How long a program will run, and so how much compiling it is worth."""

    BRIEF = enum.auto()
    USUAL = enum.auto()
    TRAINING = enum.auto()


_ON_ANY_CPU: _Options = {
    "xla_backend_optimization_level": 1,
    "xla_llvm_disable_expensive_passes": True,
}
_QUICK_ON_CPU = _ON_ANY_CPU | {"xla_cpu_parallel_codegen_split_count": 1}
if jax.__version_info__ < (0, 11, 1):  # That release removed the option.
    _QUICK_ON_CPU["xla_cpu_use_fusion_emitters"] = False
_OPTIONS: dict[tuple[str, Effort], _Options] = {
    # Compiling is most of a small job, and these make it shorter.
    ("cpu", Effort.BRIEF): _QUICK_ON_CPU | {"xla_backend_optimization_level": 0},
    ("cpu", Effort.USUAL): _QUICK_ON_CPU,
    # Each core has a run of its own, so a step is kept on one thread and in that core's cache.
    ("cpu", Effort.TRAINING): _ON_ANY_CPU
    | {
        "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_enable_concurrency_optimized_scheduler": False,
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    },
}


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def memory() -> float:
    """The bytes that JAX may use on an accelerator; infinity for a CPU."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", math.inf)


@contextlib.contextmanager
def memory_errors() -> Iterator[None]:
    """Turns XLA's several ways of saying that a device is full into a MemoryError."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not re.search("RESOURCE_EXHAUSTED|Out of memory", str(error)):
            raise
        raise MemoryError(
            "The device has too little memory for even one run. Use a smaller network or batch."
        ) from error


def _mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), ("runs",))


def put(tree: Tree, spec: PartitionSpec | None = None) -> Tree:
    """Put a tree on the default device, or on all by `spec`, in 32 bits. Streamed arrays stay."""
    where = None if spec is None or jax.local_device_count() == 1 else NamedSharding(_mesh(), spec)
    arrays = jax.tree.map(lambda leaf: None if isinstance(leaf, Streamed) else leaf, tree)
    with jax.enable_x64(False):
        placed = jax.device_put(arrays, where)
    return jax.tree.map(lambda leaf, put: leaf if put is None else put, tree, placed)


def replicate(tree: Tree) -> Tree:
    """Put a copy of each array on each device."""
    return put(tree, _SHARED)


def shard(tree: Tree) -> Tree:
    """Divide each array's leading axis among the devices."""
    return put(tree, _BY_RUN)


def on_each(program: Program) -> Program:
    """`program(shared, chunk, *more shared)`, with each device doing its own part."""
    if jax.local_device_count() == 1:
        return program

    @functools.wraps(program)
    def sharded(shared: Tree, chunk: Tree, *more: Tree) -> Tree:
        specs = (_SHARED, _BY_RUN, *[_SHARED] * len(more))
        return jax.shard_map(
            program, mesh=_mesh(), in_specs=specs, out_specs=_BY_RUN, check_vma=False
        )(shared, chunk, *more)

    return sharded


def jit(function: Program, effort: Effort) -> Program:
    """`jax.jit` in 32 bits, with products in that precision unless the user has chosen another.

    By default a GPU rounds their operands to 10 bits, and a TPU to 7, which would move examples
    across the borders of a code. JAX's 64-bit mode is off for the call, because it draws other
    random numbers, and a saved partition must give the same codes in both modes.
    """

    @functools.wraps(function)
    def exact(*arguments: Tree) -> Tree:
        chosen = on_cpu() or jax.default_matmul_precision.value is not None
        with contextlib.nullcontext() if chosen else jax.default_matmul_precision("highest"):
            return function(*arguments)

    program = jax.jit(exact, compiler_options=_OPTIONS.get((jax.default_backend(), effort)))

    def in_32_bits(*arguments: Tree) -> Tree:
        with jax.enable_x64(False):
            return program(*arguments)

    return in_32_bits
