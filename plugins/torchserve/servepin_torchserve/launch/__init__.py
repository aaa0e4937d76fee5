"""Recognising, checking and rewriting a TorchServe command."""
