"""Turns the releases' noisy measurements into estimates with intervals, at no cost in privacy."""
