"""Random vector kernels around matrix products, and trials of them against the interpreter."""
