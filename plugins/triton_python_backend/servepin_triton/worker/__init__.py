"""The adapter that runs inside an instance of a Python-backend model."""
