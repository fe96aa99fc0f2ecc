"""Tensor operations that depend on torch alone: kernels, packing, compilation and CUDA graphs."""
