"""Lending idle cores to a neighbour. docs/lending.md gives the rules."""
