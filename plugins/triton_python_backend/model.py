"""Copy this file beside model.pt2, model.onnx, model.xml or model.pt. Set `backend: "python"`."""

from servepin_triton import FileModel


class TritonPythonModel(FileModel):
    pass
