"""The base view, body readers, reply formats and schema that every feature's API uses."""
