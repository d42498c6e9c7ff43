"""One emitter per output."""
