"""How any string becomes one cell of a table, so that the server can find the frequent ones."""
