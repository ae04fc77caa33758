"""CPU kernel infrastructure (SIMD types and threading for Numba), and the Winograd convolution."""
