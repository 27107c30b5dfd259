"""What the parts of one server process share."""
