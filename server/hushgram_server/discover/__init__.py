"""Finds the strings that nobody declared, and their shares. It reads only noised tallies."""
