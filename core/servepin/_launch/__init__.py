"""Checking and starting a command, with the help of the plugin that knows it."""
