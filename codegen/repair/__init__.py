"""What the commands scan, record, verify, audit and fix do. Start at `repair` in `fix.py`."""
