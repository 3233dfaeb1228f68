"""Holds a built table to the inputs that it follows."""
