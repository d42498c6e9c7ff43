"""Reading and writing files: FileManager, templates, stable hashes, YAML with positions."""
