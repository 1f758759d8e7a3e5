"""Finds the first layer of a whole model whose result is wrong."""
