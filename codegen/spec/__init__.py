"""The op spec: schemas, the rule language, and reading and merging spec files."""
