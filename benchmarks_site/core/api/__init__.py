"""The base classes, authentication and schema that every feature's API uses."""
