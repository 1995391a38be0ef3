"""Thread pools in native libraries that do not notice a fork, and would wait for their dead workers for ever.

OpenBLAS, pyarrow and LLVM's OpenMP start new workers by themselves.
"""

import ctypes
import os


def repair() -> list[str]:
    """Returns a sentence for each library that is the worse for it."""
    return _serialise_gnu_openmp()


def _serialise_gnu_openmp() -> list[str]:
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        paths = {line.rstrip("\n").split(maxsplit=5)[-1] for line in maps if "/libgomp" in line}
    changed = False
    for path in paths:
        library = ctypes.CDLL(path.removesuffix(" (deleted)"), mode=os.RTLD_NOLOAD)
        changed |= library.omp_get_max_threads() > 1
        library.omp_set_num_threads(1)
        # This also overrules code that asks for a number of threads, as a fitted KMeans does.
        library.omp_set_max_active_levels(0)
    return ["OpenMP, which scikit-learn uses, now runs on one thread."] if changed else []
