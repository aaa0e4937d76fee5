"""The steps of `ovms-gen-config`: entries, threads, checks, verification and output."""
