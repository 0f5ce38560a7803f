"""The CUDA driver and all above it, over a mock library that logs what it is asked."""

import ctypes
import os
import shutil
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support.launches import run_launch
from support.vendor_headers import cuda_root, run_compiler

import crosswave as cw
from crosswave import runtime
from crosswave.codegen.program import POINTER, TENSOR_MAP, Program
from crosswave.dtypes import BFLOAT16, FLOAT32, UINT8
from crosswave.errors import (
    ArgumentError,
    ArgumentTypeError,
    DeviceError,
    DeviceLostError,
    InterchangeError,
    OutOfMemoryError,
    UnsupportedError,
)
from crosswave.launch import kernel
from crosswave.runtime import Launch, PlanBuilder, TensorMapRecipe, copying, transfer
from crosswave.runtime.cuda import CudaDriver, CudaLibrary
from crosswave.runtime.library import _note_fork
from crosswave.runtime.packing import size_of

FOREIGN = 0x5550


class Mock:
    def __init__(self, path):
        self.handle = ctypes.CDLL(str(path))
        self.log = (ctypes.c_char * (1 << 20)).in_dll(self.handle, "log_text")

    def set(self, **values):
        for name, value in values.items():
            ctypes.c_int.in_dll(self.handle, name).value = value

    def open(self, ordinal=0, **values):
        self.set(**values)
        library = CudaLibrary(self.handle, "mock")
        library.start()
        return runtime.Device(f"cuda:{ordinal}", CudaDriver(library, ordinal))

    def program(self, *parameters, **options):
        sizes = (ctypes.c_size_t * 16).in_dll(self.handle, "parameter_sizes")
        sizes[: len(parameters) + 1] = [*map(size_of, parameters), 0]
        return Program("entry", "sm_90", b".version 8.0", parameters, 128, **options)

    def take(self, *kinds):
        """The calls of these kinds since the last look."""
        lines, self.log.value = self.log.value.decode().splitlines(), b""
        return [line for line in lines if line.startswith(kinds)]

    def launched_arguments(self):
        return [[bytes.fromhex(word) for word in line.split()[5:]] for line in self.take("launch")]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    path = tmp_path_factory.mktemp("cuda") / "mock.so"
    source = Path(__file__).with_name("mock_cuda.c")
    run_compiler("gcc", "-shared", "-fPIC", "-I", cuda_root() / "include", source, "-o", path)
    return path


@pytest.fixture
def mock(built, tmp_path):
    return Mock(shutil.copy(built, tmp_path))


@pytest.mark.parametrize(
    ("major", "minor", "target"), [(8, 0, "sm_80"), (8, 9, "sm_80"), (9, 0, "sm_90"), (12, 0, "sm_80")]
)
def test_target_follows_compute_capability(mock, major, minor, target):
    gpu = mock.open(major=major, minor=minor)
    assert (gpu.target.name, gpu.description, gpu.multiprocessors) == (target, "Mock 0", 114)
    assert gpu.supports("tensor_copy") == (target == "sm_90")


@pytest.mark.parametrize(("ratio", "is_fast"), [(64, False), (2, True)])
def test_a_product_with_slowed_float64_units_is_told_from_its_chip(mock, ratio, is_fast):
    target = mock.open(float64_ratio=ratio).target
    assert (target.name, "fast_float64" in target.features) == ("sm_90", is_fast)


def test_old_chip_is_refused(mock):
    with pytest.raises(UnsupportedError, match=r"Mock 0 has compute capability 7\.5"):
        mock.open(major=7, minor=5)


def test_loading_happens_once_and_reports_resources(mock):
    gpu = mock.open()
    loaded = runtime.load(mock.program(dynamic_shared_bytes=200_000), gpu)
    assert runtime.load(mock.program(dynamic_shared_bytes=200_000), gpu) is loaded
    assert mock.take("load", "function", "shared") == ["load", "function entry", "shared 200000"]
    assert (loaded.resources.registers, loaded.resources.private_bytes) == (168, 24)


def test_load_errors(mock):
    gpu = mock.open()
    with pytest.raises(DeviceError, match=r"(?s)INVALID_PTX.*broken.*cannot parse nonsense"):
        runtime.load(Program("broken", "sm_80", b"nonsense", (), 32), gpu)
    with pytest.raises(UnsupportedError, match="built for gfx942"):
        runtime.load(Program("other", "gfx942", b"", (), 64), gpu)


def test_arguments_of_every_kind_arrive(mock):
    gpu = mock.open()
    kinds = ("int8", POINTER, "float16", "float64", "bool", "bfloat16", "float32", "uint32", "int64")
    values = (-3, 0x7F12345678AB, 1e9, 0.1, True, 1.5, 1e300, np.uint32(2**32 - 1), -(2**62))
    stream = runtime.as_stream(gpu, SimpleNamespace(cuda_stream=0x7F0055555550))
    runtime.load(mock.program(*kinds, dynamic_shared_bytes=64), gpu).launch(2**31 - 1, values, stream)
    words = mock.take("launch")[0].split()
    assert words[1:5] == ["2147483647,1,1", "128,1,1", "64", "7f0055555550"]
    with np.errstate(over="ignore"):
        for kind, value, word in zip(kinds, values, words[5:], strict=True):
            assert word == np.array(value).astype("uint64" if kind == POINTER else kind).tobytes().hex()


@pytest.mark.parametrize(("version", "expected"), [(12020, []), (12030, ["early 1"])])
def test_only_a_kernel_that_waits_starts_early(mock, version, expected):
    gpu = mock.open(version=version)
    for text in (b".version 8.0", b".version 8.0 griddepcontrol.wait;"):
        runtime.load(Program("entry", "sm_90", text, (), 32), gpu).launch(1, (), gpu.default_stream)
    assert mock.take("early") == expected


def test_bad_launches_queue_nothing(mock):
    gpu = mock.open()
    loaded = runtime.load(mock.program("int32"), gpu)
    for groups, arguments, error in [
        (2**31, (0,), ArgumentError),
        (-1, (0,), ArgumentError),
        (1, (2**31,), ArgumentError),
        (1, (0, 0), ArgumentError),
        (1, (0.5,), ArgumentTypeError),
    ]:
        with pytest.raises(error):
            loaded.launch(groups, arguments, gpu.default_stream)
    loaded.launch(0, (0,), gpu.default_stream)
    assert mock.take("launch") == []


def test_threads_launch_their_own_arguments(mock):
    gpu = mock.open()
    loaded = runtime.load(mock.program("int32"), gpu)
    ready = threading.Barrier(4)

    def work(first):
        ready.wait()
        for value in range(first, first + 200):
            loaded.launch(1, (value,), gpu.default_stream)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(0, 800, 200)))
    assert sorted(struct.unpack("i", each)[0] for (each,) in mock.launched_arguments()) == list(range(800))


def test_another_librarys_current_context_is_put_back(mock):
    second = mock.open(1, device_count=2)
    first, current = ctypes.c_void_p(0x7E0000000000), ctypes.c_void_p()
    mock.handle.cuCtxSetCurrent(first)
    second.synchronize()
    runtime.load(mock.program(), second).launch(1, (), second.default_stream)
    mock.handle.cuCtxGetCurrent(ctypes.byref(current))
    assert current.value == first.value
    assert mock.take("synchronize", "launch") == ["synchronize 0x7e0000000001", "launch 1,1,1 128,1,1 0 0"]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_refused(mock):
    gpu = mock.open()
    loaded = runtime.load(mock.program(), gpu)
    if (child := os.fork()) == 0:
        try:
            loaded.launch(1, (), gpu.default_stream)
        except DeviceError as error:
            os._exit(0 if "spawn" in str(error) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_after_a_fork_even_cached_memory_is_refused(mock):
    gpu = mock.open()
    runtime.empty((1,), UINT8, gpu)
    library = gpu._driver._library
    _note_fork(lambda: library)
    for use in (lambda: runtime.empty((1,), UINT8, gpu), library.start):
        with pytest.raises(DeviceError, match="spawn"):
            use()


def test_a_driver_that_lacks_a_function_names_it(mock):
    with pytest.raises(DeviceError, match="mock has no cuMemHostAlloc; install a newer"):
        copying.empty_pinned((1,), UINT8, mock.open())


def tensor_map_plan(mock):
    builder = PlanBuilder()
    x = builder.input((3, 100, 72), (7200, 72, 1), BFLOAT16)
    out = builder.empty((10,), FLOAT32)
    recipe = TensorMapRecipe(x[1:].pointer, BFLOAT16, (2, 100, 72), (14400, 144, 2), (1, 32, 64), 128)
    program = mock.program("int16", TENSOR_MAP, POINTER, "float32", "bfloat16", "int64")
    scale = builder.scalar()
    builder.add(Launch(program, 7, (-2, recipe, out[2:].pointer, scale, scale, np.int64(9))))
    return builder.finish([out[::-1], x[2]])


def test_plan_patches_pointers_tensor_maps_and_scalars(mock):
    gpu, plan = mock.open(), tensor_map_plan(mock)
    whole = runtime.empty((4, 100, 72), BFLOAT16, gpu)
    for x, scale in [(whole[:3], 0.5), (whole[1:], 3)]:
        out, alias = plan.run(gpu, [x], scalars=[scale])
        assert (alias.pointer, alias.shape, out.strides) == (x[2].pointer, (100, 72), (-1,))
        assert mock.launched_arguments() == [
            [
                struct.pack("h", -2),
                struct.pack("Q", x[1].pointer) + b"\xee" * 120,
                struct.pack("Q", out[::-1][2].pointer),
                struct.pack("f", scale),
                struct.pack("f", scale)[2:],
                struct.pack("q", 9),
            ]
        ]


def test_tensor_maps_are_reversed_for_the_driver_and_cached(mock):
    gpu, plan = mock.open(), tensor_map_plan(mock)
    x = runtime.empty((3, 100, 72), BFLOAT16, gpu)
    for _ in range(3):
        plan.run(gpu, [x], scalars=[1.0])
    assert mock.take("map") == ["map bfloat16=1 swizzle128=1 72,0,64,1 100,144,32,1 2,14400,1,1"]


def test_windows_become_the_corners_of_an_im2col_map(mock):
    layout = (4, 30, 20, 64), (76800, 2560, 128, 2), (1, 1, 128, 64)
    recipe = TensorMapRecipe(4096, BFLOAT16, *layout, 128, ((-1, 27, 2), (0, 19, 1)))
    run_launch(Launch(mock.program(TENSOR_MAP), 1, (recipe,)), mock.open())
    assert mock.take("map") == ["map channels=64 pixels=128 20,0,0,1 30,-1,-2,2"]


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ({"address": 8}, "address"),
        ({"byte_strides": (200, 2)}, "multiples of 16"),
        ({"box": (300, 64)}, "1 to 256"),
        ({"swizzle_bytes": 64}, "no wider"),
    ],
)
def test_tensor_map_rules_are_named(mock, change, rule):
    recipe = TensorMapRecipe(4096, BFLOAT16, (8, 64), (128, 2), (8, 64), 128)._replace(**change)
    with pytest.raises(ArgumentError, match=rule):
        run_launch(Launch(mock.program(TENSOR_MAP), 1, (recipe,)), mock.open())


def test_out_of_memory_empties_the_cache_first(mock):
    gpu = mock.open()
    runtime.empty((10 << 20,), UINT8, gpu)
    kept = runtime.empty((12 << 20,), UINT8, gpu)
    assert mock.take("free") == ["free"]
    with pytest.raises(OutOfMemoryError, match=r"8,388,608 bytes.*12,582,912"):
        runtime.empty((8 << 20,), UINT8, gpu)
    del kept
    assert runtime.empty((8 << 20,), UINT8, gpu).size == 8 << 20


def test_memory_that_another_stream_used_is_reused_only_after_its_event(mock):
    gpu = mock.open()
    x = runtime.empty((1000,), UINT8, gpu)
    x.buffer.used_on(runtime.as_stream(gpu, FOREIGN))
    address = x.pointer
    del x
    assert runtime.empty((1000,), UINT8, gpu, gpu.stream()).pointer != address
    assert runtime.empty((1000,), UINT8, gpu).pointer == address
    assert mock.take("record", "wait") == [f"record {FOREIGN:x}"]


def test_a_captured_graph_keeps_its_memory(mock):
    gpu, plan = mock.open(), tensor_map_plan(mock)
    x = runtime.empty((3, 100, 72), BFLOAT16, gpu)
    mock.set(capturing_stream=FOREIGN)
    address = plan.run(gpu, [x], FOREIGN, [1.0])[0].pointer
    assert plan.run(gpu, [x], FOREIGN, [1.0])[0].pointer == address
    assert mock.take("synchronize", "finish", "record", "wait") == []
    mock.set(capturing_stream=0)
    gpu.empty_cache()
    assert mock.take("free") == []
    assert plan.run(gpu, [x], FOREIGN, [1.0])[0].pointer != address


def test_a_graph_cannot_capture_a_kernel_that_prints(mock):
    @kernel
    def show(x):
        print(x[0])

    x = runtime.empty((1,), UINT8, mock.open())
    mock.set(capturing_stream=FOREIGN)
    with pytest.raises(UnsupportedError, match=r"show prints.*cannot be captured"):
        show(x, ndrange=1, stream=FOREIGN)
    assert mock.take("launch", "copy") == []


def test_download_waits_for_a_foreign_stream(mock):
    gpu = mock.open()
    x = runtime.empty(
        (4,), UINT8, gpu, runtime.as_stream(gpu, SimpleNamespace(__cuda_stream__=lambda: (0, 80)))
    )
    runtime.download(x)
    assert mock.take("finish", "copy") == ["finish 50", "copy 4", "finish 50"]


def test_download_of_scattered_elements_skips_the_gaps(mock, monkeypatch):
    monkeypatch.setattr(transfer, "_LARGEST_STAGING", 1024)
    host = np.random.default_rng(0).random((16, 4096), np.float32)
    x = runtime.upload(host, mock.open())
    mock.take()
    np.testing.assert_array_equal(runtime.download(x[::-1, 5:9].transpose()), host[::-1, 5:9].T)
    assert mock.take("copy") == ["copy 16"] * 16


def test_priorities_run_from_the_drivers_least_to_its_greatest(mock):
    gpu = mock.open()
    streams = [gpu.stream(priority) for priority in ("high", "normal", "low", -3)]
    assert mock.take("stream") == [f"stream 0 {each.priority}" for each in streams]
    assert [each.priority for each in streams] == [-5, 0, 0, -3]


def test_a_fault_ends_the_use_of_the_device(mock):
    gpu = mock.open()
    loaded = runtime.load(mock.program(), gpu)
    mock.set(status_of_work=715)
    with pytest.raises(DeviceLostError, match=r"cuStreamQuery failed .*715.* illegal instruction"):
        gpu.synchronize()
    with pytest.raises(DeviceLostError, match="faulted earlier"):
        loaded.launch(1, (), gpu.default_stream)
    assert mock.take("launch") == []


def test_a_copy_between_gpus_opens_the_way_once(mock):
    first = mock.open(device_count=2)
    second = runtime.Device("cuda:1", CudaDriver(first._driver._library, 1))
    x = runtime.upload(np.arange(5), first)
    for _ in range(2):
        assert runtime.download(runtime.move(x, second, None)).tolist() == list(range(5))
    assert mock.take("peer") == ["peer 0x7e0000000001 0x7e0000000000"]


def test_a_borrowed_stream_can_be_the_current_one(mock):
    gpu = mock.open()
    with gpu.borrow_stream(SimpleNamespace(cuda_stream=FOREIGN)) as stream:
        assert runtime.empty((1,), UINT8, gpu).buffer.stream is stream is runtime.as_stream(gpu, FOREIGN)
    with pytest.raises(UnsupportedError, match="per-thread"):
        gpu.borrow_stream(2)
    with pytest.raises(ArgumentError, match="not a stream's handle"):
        gpu.borrow_stream(-1)


def test_events_report_seconds(mock):
    stream = mock.open().stream()
    start = stream.record()
    assert stream.record().seconds_since(start) == 0.25


@pytest.mark.parametrize(
    ("name", "waits", "silent", "forbidden"),
    [("cuda:0", [2, FOREIGN], [None, 1, -1], [0, -2]), ("rocm:0", [FOREIGN], [None, 0, -1], [1, 2])],
)
def test_dlpack_stream_rules(mock, name, waits, silent, forbidden):
    x = runtime.empty((4,), FLOAT32, runtime.Device(name, mock.open()._driver))
    for stream in [*waits, *silent]:
        runtime.to_dlpack(x, stream=stream)
        assert mock.take("record", "wait") == (["record 0", f"wait {stream:x}"] if stream in waits else [])
    for stream in forbidden:
        with pytest.raises(InterchangeError, match=f"stream {stream}"):
            runtime.to_dlpack(x, stream=stream)


def test_a_warm_launch_passes_what_the_first_did_until_a_fault(mock):
    @kernel
    def fill(out, flag, value):
        out[0, 0] = value if flag else 0

    gpu = mock.open()
    out, stream = cw.empty((2, 3), np.float32, device=gpu), gpu.stream()
    mock.program(*fill.compile(out, True, 0.5, ndrange=(2, 300))._program.parameters)
    for _ in range(4):
        fill(out, True, 0.5, ndrange=(2, 300), stream=stream)
    first, *later = mock.take("launch")
    assert later == [first] * 3
    mock.set(status_of_work=700)
    with pytest.raises(DeviceLostError):
        stream.done()
    with pytest.raises(DeviceLostError):
        fill(out, True, 0.5, ndrange=(2, 300), stream=stream)
    assert mock.take("launch") == []
