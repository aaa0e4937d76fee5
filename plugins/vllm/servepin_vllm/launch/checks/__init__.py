"""The checks, one module a subject. Each finding code is declared beside its check."""
