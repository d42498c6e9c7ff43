"""Which call to try next. No torch."""
