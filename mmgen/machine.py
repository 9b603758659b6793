"""What this machine offers JAX: its CPU cores, its memory, and a folder for compiled programs."""

import ctypes
import platform
import warnings

import jax
import platformdirs

MAX_CPU_DEVICES = 8  # Beyond this, summing gradients costs more than the extra cores give.


def usable_cores() -> int:
    """Counts the CPU cores that this process can keep busy.

    Returns:
        The least of the machine's cores, the process's affinity, and a container's CPU quota
        (cgroup v1 or v2) rounded up.
    """
    import joblib  # Not at the top, so that importing this module costs nothing.

    return joblib.cpu_count()


def cpu_devices() -> int:
    """Chooses how many CPU devices JAX should have.

    Returns:
        One for each usable core, up to `MAX_CPU_DEVICES`.
    """
    return min(usable_cores(), MAX_CPU_DEVICES)


def cache_compilations() -> None:
    """Keeps compiled programs in the user's cache folder, unless JAX has been given another.

    It does nothing in a process that has joined other hosts, which must all compile alike.
    """
    if jax.distributed.is_initialized():
        return
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("mmgen") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    # An entry that cannot be read or written costs a compilation, and nothing else.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def keep_freed_memory() -> None:
    """XLA frees scratch space after each product, and glibc would hand it back to the system."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        for option, size in {trim_threshold: 2**30, top_pad: 2**26, mmap_threshold: 2**25}.items():
            ctypes.CDLL(None).mallopt(option, size)


def release_freed_memory() -> None:
    """Hands back what `keep_freed_memory` has kept, for a process that goes on to other work."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
