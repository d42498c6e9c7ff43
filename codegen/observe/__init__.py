"""Everything that touches torch: watching a program, the probe worker, tracing."""
