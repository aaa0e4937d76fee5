"""The OpenMP and BLAS libraries, which have no Python module of their own."""
