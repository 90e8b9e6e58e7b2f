VERSION = "0.1.0"
SCHEMA_VERSION = 1  # Of the JSON documents.
