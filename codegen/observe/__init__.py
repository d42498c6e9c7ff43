"""Runs the user's code under torch: watching a program, calling kernels on probes, tracing."""
