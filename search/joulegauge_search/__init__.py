"""Searching for variants of a program that use less energy."""
