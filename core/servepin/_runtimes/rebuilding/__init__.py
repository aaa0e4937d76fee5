"""Following the plan in runtimes whose thread count is fixed when a model is loaded.

ONNX Runtime and OpenVINO change their width only by loading the model again. `model` has the rules
for when that may happen, and `rebuilder` the thread on which it does.
"""
