"""What readers get. Nothing here can reach an open tally."""
