"""Starts and stops a server: its settings, one process, and several."""
