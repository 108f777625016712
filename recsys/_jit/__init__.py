"""Internal JIT layer: kernel compilation, the disk cache and SIMD intrinsics."""
