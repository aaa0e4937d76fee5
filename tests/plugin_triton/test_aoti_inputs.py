"""AOTInductor's kernels never see an input that they were not compiled for."""

import re

import pytest
import torch

from servepin import ServepinError
from servepin._runtimes.models.torch.aoti import CompiledModel
from servepin.torch_files import load_pt2, read_pt2_contents
from tests.plugin_triton import models

pytestmark = pytest.mark.slow


def build_ids(*shape):
    return torch.arange(torch.Size(shape).numel()).reshape(shape) % 10


def remove_symbolic_shapes(source):
    return re.sub(r"assert_size_stride\(.*", "", source)


@pytest.fixture(scope="module", params=["as compiled", "without symbolic shapes"])
def model(request, files):
    """Before 2.16, torch's source has no symbolic shapes."""
    if request.param == "as compiled":
        return load_pt2(files["aoti"]).module
    source = remove_symbolic_shapes(read_pt2_contents(files["aoti"]).text)
    return CompiledModel(str(files["aoti"]), "model", source, torch.device("cpu"))


@pytest.mark.parametrize(
    "ids",
    [build_ids(1, 2), build_ids(5, 512), build_ids(4, 3).T, build_ids(3, 8)[:, ::2]],
    ids=["smallest", "largest", "transposed", "strided"],
)
def test_valid_input_matches_eager(model, ids):
    scale = torch.rand(len(ids))
    expected = models.build_torch_model()(scale, ids)["rows"]
    torch.testing.assert_close(model(ids=ids, scale=scale)["rows"], expected)


@pytest.mark.parametrize(
    ("scale", "ids", "message"),
    [
        (torch.ones(2), build_ids(2, 3).int(), "expected torch.int64"),
        (torch.ones(2, 1), build_ids(2, 3), r"of shape \(-1,\)"),
        (torch.ones(9), build_ids(2, 3), "size 2 on axis 0; expected 9"),
        (torch.ones(2), build_ids(2, 513), "expected 2 to 512"),
        (torch.ones(2), build_ids(2, 1), "size 1 on axis 1"),
        (torch.ones(0), build_ids(0, 3), "size 0 on axis 0"),
        (1.0, build_ids(2, 3), "got 1 input tensors; expected 2"),
    ],
)
def test_invalid_input_is_rejected(model, scale, ids, message):
    with pytest.raises(ValueError, match=message):
        model(scale=scale, ids=ids)


def test_load_fails_for_ambiguous_size_without_symbolic_shapes(files):
    source = remove_symbolic_shapes(read_pt2_contents(files["aoti"]).text).replace("> 512", "")
    with pytest.raises(ServepinError, match="dynamic sizes"):
        CompiledModel(str(files["aoti"]), "model", source, torch.device("cpu"))


def test_load_fails_for_other_device(files):
    with pytest.raises(ServepinError, match="compiled for cpu"):
        load_pt2(files["aoti"], "cuda:0")


class LayoutModel(torch.nn.Module):
    def forward(self, images, factor: int, pairs, transposed, flat, unused):
        brightness = (images * torch.arange(3.0).reshape(3, 1, 1)).sum((1, 2, 3)) * factor
        return brightness + pairs.reshape(-1, 2).sum(1), transposed + 1, transposed.flatten() + flat


def build_inputs(rows, shape):
    images, pairs = torch.rand(rows, 3, 5, 6), torch.rand(2 * rows)
    return [images, 2, pairs, torch.rand(shape), torch.rand(shape).flatten(), torch.rand(rows)]


@pytest.mark.extended
def test_layouts_constants_and_derived_sizes_are_followed(tmp_path):
    rows, dynamic = torch.export.Dim("rows", max=64), torch.export.Dim.DYNAMIC
    example, path = build_inputs(4, (5, 3, 7)), str(tmp_path / "model.pt2")
    example[0] = example[0].contiguous(memory_format=torch.channels_last)
    example[3] = torch.rand(3, 5, 7).transpose(0, 1)
    shapes = ({0: rows}, None, {0: 2 * rows}, [dynamic] * 3, [dynamic], [rows])
    program = torch.export.export(LayoutModel(), tuple(example), dynamic_shapes=shapes)
    torch._inductor.aoti_compile_and_package(program, package_path=path)
    model = load_pt2(path).module
    for inputs in (example, build_inputs(1, (2, 4, 6)), build_inputs(3, (1, 2, 2))):
        torch.testing.assert_close(model(*inputs), LayoutModel()(*inputs))
    for index, tensor, message in [
        (2, torch.rand(7), "size 7 on axis 0; expected 8"),
        (0, torch.rand(4, 3, 5, 7), "size 7 on axis 3; expected 6"),
        (4, torch.rand(9), "size 9 on axis 0; expected 105"),
    ]:
        with pytest.raises(ValueError, match=message):
            model(*example[:index], tensor, *example[index + 1 :])
