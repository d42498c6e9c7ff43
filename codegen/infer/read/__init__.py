"""Follows every path through a kernel, and joins them into expressions of the rule language."""
