"""torch and Triton on the simulated CUDA device."""
