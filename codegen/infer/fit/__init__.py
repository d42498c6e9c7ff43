"""Choosing among the grammar's answers."""
