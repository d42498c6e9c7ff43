"""Calls, outcomes, the log of probes and the one comparison. No torch."""
