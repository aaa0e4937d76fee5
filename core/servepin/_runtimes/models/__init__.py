"""Libraries that run models, one file or package for each."""
