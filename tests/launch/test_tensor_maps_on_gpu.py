"""Real tile copies through `TensorMap`."""

import numpy as np
import pytest

from cudrv import LaunchConfig, TensorMap
from tests.support.graph_kernels import built

pytestmark = pytest.mark.gpu

BLOCK = LaunchConfig(1, 128)
MATRIX = np.arange(1, 40 * 72 + 1, dtype="float32").reshape(40, 72)


class Tiles:
    def __init__(self, ctx, kind="cubin"):
        module = ctx.load_module(built("tiles", kind))
        self.loader, self.storer = map(module.load_function, ["load_tile", "store_tile"])
        self.stream = ctx.new_stream()

    def queue_load(self, tiles, row, column, out):
        args = np.int32(out.nbytes), tiles, np.int32(row), np.int32(column), out
        self.loader.launch(BLOCK, *args, stream=self.stream)

    def load(self, tiles, row, column, shape=None, dtype="float32"):
        out = self.stream.alloc_zeros(shape or tiles.box, dtype)
        self.queue_load(tiles, row, column, out)
        return self.stream.clone_dtoh(out)


@pytest.fixture
def gpu(ctx):
    return Tiles(ctx)


@pytest.mark.parametrize("kind", ["ptx", "cubin"])
def test_a_tile_is_loaded_through_a_map_that_follows_an_int(ctx, kind):
    gpu = Tiles(ctx, kind)
    tiles = TensorMap(gpu.stream.clone_htod(MATRIX), (8, 16), l2_promotion=128)
    for row, column in [(0, 0), (3, 20), (32, 56)]:
        expected = MATRIX[row : row + 8, column : column + 16]
        np.testing.assert_array_equal(gpu.load(tiles, row, column), expected)


def test_pytorchs_graph_keeps_a_map_and_its_array(ctx, gpu):
    torch = pytest.importorskip("torch")
    tiles, out = TensorMap(gpu.stream.clone_htod(MATRIX), (8, 16)), torch.zeros(8, 16).cuda()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        gpu.loader.launch(BLOCK, np.int32(out.nbytes), tiles, np.int32(3), np.int32(20), out)
    del tiles
    ctx.trim_memory()
    others = [gpu.stream.alloc_zeros(MATRIX.shape, "float32") for _ in range(8)]
    others[-1].numpy(), graph.replay()
    np.testing.assert_array_equal(out.cpu(), MATRIX[3:11, 20:36])


def test_a_stored_tile_is_clipped_at_the_edge(gpu):
    array = gpu.stream.alloc_zeros((12, 24), "float32")
    args = np.int32(128), TensorMap(array, (8, 16)), np.int32(6), np.int32(12)
    gpu.storer.launch(BLOCK, *args)
    expected = np.zeros((12, 24))
    expected[6:, 12:] = np.arange(1, 129).reshape(8, 16)[:6, :12]
    np.testing.assert_array_equal(gpu.stream.clone_dtoh(array), expected)


@pytest.mark.parametrize(("fill", "value"), [("zero", 0), ("nan", np.nan)])
def test_past_the_edge_a_tile_holds_the_fill(gpu, fill, value):
    tiles = TensorMap(gpu.stream.clone_htod(MATRIX), (8, 16), fill=fill)
    expected = np.full((8, 16), value, "float32")
    expected[:4, :8] = MATRIX[36:, 64:]
    np.testing.assert_array_equal(gpu.load(tiles, 36, 64), expected)


@pytest.mark.parametrize("swizzle", [32, 64, 128])
def test_a_swizzle_permutes_chunks_of_16_bytes(gpu, swizzle):
    tiles = TensorMap(gpu.stream.clone_htod(MATRIX), (16, swizzle // 4), swizzle=swizzle)
    chunks = gpu.load(tiles, 0, 0).reshape(-1, 4)
    index = np.arange(len(chunks))
    unswizzled = chunks[index ^ (index // 8 % (swizzle // 16))]
    np.testing.assert_array_equal(unswizzled.reshape(tiles.box), MATRIX[:16, : swizzle // 4])


def test_element_strides_skip_rows(gpu):
    tiles = TensorMap(gpu.stream.clone_htod(MATRIX), (8, 16), element_strides=(2, 1))
    np.testing.assert_array_equal(gpu.load(tiles, 2, 0, (4, 16)), MATRIX[2:10:2, :16])


@pytest.mark.parametrize("dtype", ["int16", "float16", "float64"])
def test_other_element_types(gpu, dtype):
    matrix = MATRIX.astype(dtype)
    tiles = TensorMap(gpu.stream.clone_htod(matrix), (4, 8))
    np.testing.assert_array_equal(gpu.load(tiles, 1, 8, dtype=dtype), matrix[1:5, 8:16])


def test_a_single_row_of_any_length(gpu):
    tiles = TensorMap(gpu.stream.clone_htod(MATRIX[:1, :13]), (1, 16))
    assert gpu.load(tiles, 0, 0).tolist() == [[*range(1, 14), 0, 0, 0]]


def test_a_pytorch_tensor_with_padded_rows(ctx):
    torch, gpu = pytest.importorskip("torch"), Tiles(ctx)
    tiles = TensorMap(torch.from_numpy(MATRIX).cuda()[2:, :61], (8, 16))
    expected = np.zeros((8, 16))
    expected[:, :13] = MATRIX[5:13, 48:61]
    for _ in range(2):
        np.testing.assert_array_equal(gpu.load(tiles, 3, 48), expected)
    with pytest.raises(ValueError, match="6,932 bytes is not a multiple of 16"):
        TensorMap(torch.empty(128, 1733, device="cuda"), (8, 16))


def test_a_captured_map_can_be_replaced(gpu):
    first, second = (TensorMap(gpu.stream.clone_htod(each), (8, 16)) for each in (MATRIX, -MATRIX))
    out = gpu.stream.alloc_zeros((8, 16), "float32")
    with gpu.stream.capture() as graph:
        gpu.queue_load(first, 0, 0, out)
    graph.launch()
    np.testing.assert_array_equal(gpu.stream.clone_dtoh(out), MATRIX[:8, :16])
    graph.kernels[0].set_arg(1, second).set_arg(2, np.int32(4))
    graph.launch()
    np.testing.assert_array_equal(gpu.stream.clone_dtoh(out), -MATRIX[4:12, :16])
