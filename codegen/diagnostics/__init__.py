"""Rules, findings, and the formats that report them."""
