"""The text formats that several plugins read."""
