"""Reads users' files as they come. Only this package knows DuckDB."""
