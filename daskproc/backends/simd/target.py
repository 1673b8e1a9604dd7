"""What the processor that kernels are compiled for can do."""

from __future__ import annotations

import os
from functools import cache
from typing import NamedTuple


class Processor(NamedTuple):
    name: str
    vector_bytes: int
    has_masks: bool = False  # whether it has registers that switch off single lanes of an operation
    least_compressed: int = 32  # bits in the narrowest lane that can be compressed
    # Intel's AVX-512 has one unit for the minimum and maximum of whole vectors, and two for logic.
    has_one_minmax_unit: bool = False
    byte_shuffle: str = ""  # LLVM's name for looking up 16 bytes in a register


AVX512_VBMI2 = Processor("AVX-512 with VBMI2", 64, has_masks=True, least_compressed=16)
AVX512 = Processor("AVX-512", 64, has_masks=True)
AVX2 = Processor("AVX2", 32, byte_shuffle="llvm.x86.ssse3.pshuf.b.128")
SSE4 = Processor("SSE4.2", 16, byte_shuffle="llvm.x86.ssse3.pshuf.b.128")
NEON = Processor("NEON", 16, byte_shuffle="llvm.aarch64.neon.tbl1.v16i8")
# For any other processor. LLVM then compresses lane by lane, which is slower than NumPy's sort.
PORTABLE = Processor("portable", 16)


# Numba compiles without AVX for these, and so do we.
_WITHOUT_AVX = ("corei7-avx", "core-avx-i", "sandybridge", "ivybridge", "nocona")
# Numba's other settings that change the code that it makes.
_SETTINGS = ("OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "BOUNDSCHECK", "DEBUGINFO")


@cache
def target() -> Processor:
    import llvmlite.binding as llvm

    if llvm.get_process_triple().startswith(("aarch64", "arm64")):
        return NEON  # all have it, though macOS lists no features
    listed = processor_name_and_features()[1].split(",")
    features = {feature[1:] for feature in listed if feature.startswith("+")}
    if {"avx512f", "avx512bw", "avx512vl"} <= features:
        found = AVX512_VBMI2 if "avx512vbmi2" in features else AVX512
        return found._replace(has_one_minmax_unit="sse4a" not in features)  # only AMD has SSE4a
    return AVX2 if "avx2" in features else SSE4 if "sse4.2" in features else PORTABLE


@cache
def processor_name_and_features() -> tuple[str, str]:
    """LLVM's names for them, under the environment variables with which Numba overrides them."""
    import llvmlite.binding as llvm

    name = os.environ.get("NUMBA_CPU_NAME", llvm.get_host_cpu_name())
    if "NUMBA_CPU_FEATURES" in os.environ or name.lower() == "generic":
        return name, os.environ.get("NUMBA_CPU_FEATURES", "")
    try:
        features = llvm.get_host_cpu_features()
    except RuntimeError:  # the system does not list them
        return name, ""
    if os.environ.get("NUMBA_ENABLE_AVX", "0" if name in _WITHOUT_AVX else "1") == "0":
        features.update({feature: False for feature in features if feature.startswith("avx")})
    return name, features.flatten()


@cache
def code_settings() -> tuple[object, ...]:
    """All that shapes machine code but its source. Each release of Numba has its own llvmlite."""
    import llvmlite.binding

    system = llvmlite.__version__, llvmlite.binding.get_process_triple()
    settings = [os.environ.get(f"NUMBA_{name}") for name in _SETTINGS]
    return *system, *processor_name_and_features(), *settings
