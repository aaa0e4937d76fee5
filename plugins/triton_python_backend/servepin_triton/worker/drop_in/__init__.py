"""The drop-in model.py, which serves a torch.export, ONNX, OpenVINO IR or TorchScript file."""
