"""Keeping the worker in the ledger and on its placement, from servepin's own thread."""
