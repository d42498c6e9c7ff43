"""The bundled examples, and the docs that are made from them."""
