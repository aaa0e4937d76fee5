"""OVMS's own settings: config.json, graph.pbtxt, and the values that they hold."""
