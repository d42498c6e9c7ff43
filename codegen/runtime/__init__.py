"""The support code of every generated package, which gets a copy of these modules."""
