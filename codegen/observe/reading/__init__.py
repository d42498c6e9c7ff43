"""Runs a Python kernel on symbolic tensors, to read its formulas and its branches."""
