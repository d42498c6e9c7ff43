"""A seeded mutation fuzzer for the schema parser, the rule language and the spec loader."""
