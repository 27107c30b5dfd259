"""The work of many devices at once, in NumPy. No device loads this package."""
