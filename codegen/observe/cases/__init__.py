"""Loading a case or a program."""
