"""Prints a value from the user's sitecustomize, then the import path and the loaded modules."""

import sys

import sitecustomize

print(sitecustomize.MINE, *sys.path, *sys.modules, sep="\n")
