"""Plans probes and finds rules. It works on metadata, never on tensors."""
