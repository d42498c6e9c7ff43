"""Finds one op's faults, and the spec entry that repairs them. Start at `driver.py`."""
