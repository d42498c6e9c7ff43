"""The support code of generated packages. Each gets a copy of the parts that it uses."""
