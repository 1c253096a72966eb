"""Chooses the device, and identifies the Paddle build."""

from __future__ import annotations

import ctypes
import platform
import resource
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import paddle
from paddle.jit.dy2static import utils as dy2static_utils

from ..core.errors import CannotJudge
from ..core.results import Environment
from ..wire.content_digests import tree_digest

# The glibc option that makes malloc fill new memory, with the complement of the low byte of its value.
M_PERTURB = -6
MALLOPT_VERSIONS = {"x86_64": b"GLIBC_2.2.5", "aarch64": b"GLIBC_2.17"}
CHECK_CUDA_ERROR = "FLAGS_check_cuda_error"


def prepare(device: str) -> None:
    """Select the device.

    Call this first: to_static chooses CINN by the device that is current at its call.
    """
    require_supported()
    if device == "gpu" and not has_gpu():
        raise CannotJudge(
            "This Paddle sees no GPU. Install paddlepaddle-gpu and check the driver, or set device: cpu."
        )
    paddle.set_device("gpu" if device != "cpu" and has_gpu() else "cpu")
    keep_temporary_files_together()


def require_supported() -> None:
    """Raise CannotJudge if this Paddle is older than 3.1."""
    # Test for a feature and not for the version, because a wheel built from a PR has the version 0.0.0.
    if not hasattr(dy2static_utils, "cinn_is_available"):
        raise CannotJudge(f"Paddle {paddle.__version__} is not supported: install 3.1 or newer.")


def keep_temporary_files_together() -> None:
    """Make to_static write its temporary files under TMPDIR.

    By default it writes under ~/.cache and cleans up at exit, which a killed process never does.
    """
    dy2static_utils.get_temp_dir = lambda: tempfile.mkdtemp(prefix="to_static-")


def has_gpu() -> bool:
    return bool(paddle.is_compiled_with_cuda() and paddle.device.cuda.device_count())


def on_gpu() -> bool:
    """Return whether Paddle's current device is a GPU."""
    return isinstance(paddle.framework._current_expected_place_(), paddle.base.core.CUDAPlace)


def multiprocessors() -> int | None:
    """Return the GPU's number of streaming multiprocessors, or None on a CPU."""
    return int(paddle.device.cuda.get_device_properties().multi_processor_count) if on_gpu() else None


def free_memory() -> tuple[int, ...]:
    """Return the host's free bytes and then any GPU's total bytes, since a job has its GPU to itself."""
    kilobytes = Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]
    gpu = [int(paddle.device.cuda.get_device_properties().total_memory)] if on_gpu() else []
    return (int(kilobytes) << 10, *gpu)


def synchronize() -> None:
    """Wait until the GPU has finished its queued work. Do nothing on a CPU."""
    if on_gpu():
        paddle.device.cuda.synchronize()


def give_memory_back() -> None:
    """Release cached GPU memory. Paddle's allocator keeps its peak, and the other workers share this GPU."""
    if on_gpu():
        _drop_empty_launch_error()
        paddle.device.cuda.empty_cache()


def _drop_empty_launch_error() -> None:
    """Clear the CUDA error 9 that some kernels leave after an empty tensor, before the next request."""
    # Paddle 3.1.0 lacks the flag, and setting an unknown flag raises.
    if not paddle.base.framework._global_flags().is_public(CHECK_CUDA_ERROR):
        return
    try:
        # Under this flag every op reads, and so clears, the pending error.
        with paddle.base.framework.flag_guard(CHECK_CUDA_ERROR, True):
            paddle.ones([1])
    except OSError as problem:
        if "CUDA error(9)" not in str(problem):
            raise


@contextmanager
def fresh_memory_holding(byte: int | None) -> Iterator[None]:
    """Fill all memory that the block allocates with `byte`.

    Paddle's own flag for this works only in a CUDA build. On a CPU, its tensors come from malloc.
    """
    if byte is None:
        yield
        return
    mallopt = _mallopt()
    mallopt(M_PERTURB, 0x1FF - byte)
    try:
        with paddle.base.framework.flag_guard("FLAGS_alloc_fill_value", byte):
            yield
    finally:
        mallopt(M_PERTURB, 0)


def _mallopt() -> Callable[[int, int], int]:
    """Return the active `mallopt`. The one in glibc's heap-check library is found only by symbol version."""
    dlvsym = ctypes.CDLL(None).dlvsym
    dlvsym.restype = ctypes.c_void_p
    address = dlvsym(None, b"mallopt", MALLOPT_VERSIONS[platform.machine()])
    return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int)(address)


def memory_in_use() -> int:
    """Return the bytes that Paddle has reserved on the GPU, or on a CPU the resident bytes."""
    if on_gpu():
        return int(paddle.device.cuda.memory_reserved())
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


@contextmanager
def without_tf32() -> Iterator[None]:
    """Switch TF32 off during the block, in a user's process. In workers, the environment switches it off."""
    core = paddle.base.core
    libraries = [name for name in ("cudnn", "cublas") if hasattr(core, f"set_{name}_switch")]
    before = {name: getattr(core, f"get_{name}_switch")() for name in libraries}
    for name in libraries:
        getattr(core, f"set_{name}_switch")(False)
    try:
        yield
    finally:
        for name, allowed in before.items():
            getattr(core, f"set_{name}_switch")(allowed)


def identify() -> Environment:
    """Describe this process's Paddle build, device and Python."""
    return Environment(
        paddle=paddle.__version__,
        commit=paddle.version.commit,
        device="gpu" if on_gpu() else "cpu",
        device_name=paddle.device.cuda.get_device_name() if on_gpu() else _processor_name(),
        cinn=paddle.is_compiled_with_cinn(),
        cuda=str(paddle.version.cuda()) if paddle.is_compiled_with_cuda() else None,
        python=platform.python_version(),
        build=build_digest(),
    )


@cache
def build_digest() -> str:
    """Digest Paddle's files, since a rebuild with uncommitted changes keeps the version and the commit."""
    return tree_digest(Path(paddle.__file__).parent)


def _processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())
