# Output names do not depend on a spec, so configuring lists them from this one.
version: 1
