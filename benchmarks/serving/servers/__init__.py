"""The servers. Each module has one function, a context manager:

`deploy(server, setting, model, names, folder, prefix)` serves the model once under each name,
with `setting.workers` workers each, and yields an endpoint for each name and the workers' pids.
`folder` is its own, and `prefix` goes before its command.
"""
