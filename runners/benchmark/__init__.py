"""Takes each configuration from preparation through measurement to a result document."""
