"""From an upload to a durable tally and a receipt."""
