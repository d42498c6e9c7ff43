"""Infers a rule from an op's probes. It works on metadata, never on tensors."""
