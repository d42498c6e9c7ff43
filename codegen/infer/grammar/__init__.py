"""What a rule may be made of."""
