"""The pool, its fallback, and running out of memory."""

import gc

import numpy as np
import pytest

import cudrv
from tests.support.scripts import run_script

MIB = 2**20


def test_the_pool_is_our_own_and_keeps_its_memory():
    script = """
        import ctypes, cudrv
        from tests.support.recording import RecordingDriver
        driver = RecordingDriver()
        stream = cudrv.Context(0).new_stream()
        array = stream.alloc(4, "int8")
        (allocation,) = driver.calls_to("cuMemAllocFromPoolAsync")
        assert allocation.args["hStream"] == stream.handle
        pool_calls = [name for name in driver.call_names if "MemPool" in name]
        assert pool_calls == ["cuMemPoolCreate", "cuMemPoolSetAttribute"], pool_calls
        pool, threshold = ctypes.c_size_t(allocation.args["pool"]), ctypes.c_uint64()
        ctypes.CDLL(driver.path).cuMemPoolGetAttribute(pool, 4, ctypes.byref(threshold))
        print(threshold.value)
    """
    assert int(run_script(script).stdout) == 2**64 - 1


def test_a_small_block_is_reused_with_no_driver_call(driver, stream):
    address = stream.alloc(MIB, "uint8").ptr
    driver.clear()
    assert stream.alloc(MIB // 4, "float32").ptr == address
    assert driver.calls == []


def test_few_blocks_are_kept_back(driver, stream):
    before = driver.live().get("pool_memory", 0)
    for size in range(1, 200):
        stream.alloc(size, "uint8")
    assert driver.live()["pool_memory"] - before <= 16


def test_blocks_do_not_pile_up_on_a_stream_that_only_consumes(driver, stream, other):
    before = driver.live().get("pool_memory", 0)
    for _ in range(100):
        other.memset_zeros(stream.alloc(4, "uint8"))
    other.synchronize()
    assert driver.live().get("pool_memory", 0) == before


def test_a_burst_of_spare_blocks_goes_back_when_another_size_is_needed(driver, ctx, stream):
    gc.collect(), ctx.trim_memory()  # An earlier test's garbage could go to this stream's cache.
    before = driver.live().get("pool_memory", 0)
    burst = [stream.alloc(4 * MIB, "uint8") for _ in range(40)]
    del burst
    assert driver.live()["pool_memory"] - before == 32
    stream.alloc(1, "uint8")
    assert driver.live()["pool_memory"] - before == 1


def test_trim_gives_back_only_what_is_unused(ctx, driver, stream):
    kept = stream.clone_htod(np.arange(4))
    dropped = [stream.alloc(size, "uint8").ptr for size in (8, 8 * MIB)]
    ctx.trim_memory()
    assert not any(map(driver.is_live, dropped))
    assert driver.calls_to("cuMemPoolTrimTo")[-1].args["minBytesToKeep"] == 0
    assert stream.clone_dtoh(kept).tolist() == [0, 1, 2, 3]


def test_with_no_pools_the_free_waits_for_the_work(no_pools, driver, stream):
    with driver.hold(stream):
        address = stream.alloc_zeros(2 << 20, "int8").ptr  # Too large to be kept spare.
        assert driver.is_live(address)
    stream.synchronize()
    assert not driver.is_live(address)
    assert not [name for name in driver.call_names if "Pool" in name]


@pytest.mark.parametrize("pooled", [True, False])
@pytest.mark.parametrize("holder", ["cycle", "export"])
def test_out_of_memory_collects_trims_and_retries(request, driver, stream, pooled, holder):
    if not pooled:
        request.getfixturevalue("no_pools")
    driver.set_capacity(32 * MIB)
    request.addfinalizer(gc.enable)
    gc.disable()
    garbage = [stream.alloc_zeros(20 * MIB, "uint8")]
    garbage.append(garbage if holder == "cycle" else garbage[0].__dlpack__())
    del garbage
    assert stream.alloc(20 * MIB, "uint8").nbytes == 20 * MIB


def test_out_of_memory_reports_the_bytes(ctx, driver, stream):
    driver.set_capacity(32 * MIB)
    kept = stream.alloc(20 * MIB, "uint8")
    with pytest.raises(cudrv.OutOfMemoryError) as caught:
        stream.alloc(5 * MIB, "float32")
    free, total = ctx.mem_get_info()
    assert free <= total - kept.nbytes
    assert f"20,971,520 bytes were asked for, and {free:,} of its {total:,}" in str(caught.value)
    assert isinstance(caught.value, MemoryError)
    assert stream.clone_dtoh(stream.alloc_zeros(1, "int8")) == 0


@pytest.mark.parametrize("kind", ["pool_memory", "managed_memory"])
def test_exported_memory_does_not_pile_up(ctx, driver, stream, kind):
    allocate = stream.alloc if kind == "pool_memory" else ctx.alloc_managed
    driver.set_logging(False)
    for _ in range(600):
        allocate(8, "uint8").__dlpack__()
    assert driver.live()[kind] < 300
