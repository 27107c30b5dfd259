"""The HTTP side: the live dashboard, and the same charts as a report in one file."""
