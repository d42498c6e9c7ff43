"""scan, record, verify and fix: the loops that join the stages below."""
