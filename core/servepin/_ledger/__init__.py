"""The files through which workers share one budget. docs/formats.md describes them."""
