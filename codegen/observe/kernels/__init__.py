"""Running real kernels and fakes on probes."""
