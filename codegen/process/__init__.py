"""Forks, clean interpreters, caps and deaths: the one place that decides how a child starts."""
