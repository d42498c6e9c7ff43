"""The driver that examines one op, and its checks."""
