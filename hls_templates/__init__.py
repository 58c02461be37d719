"""C++ kernels and the Jinja templates of a Vitis HLS project."""
