"""The ctypes bindings against the vendors' own headers, as a C++ compiler reads them."""

import ctypes
import struct

from support.vendor_headers import cuda_root, hip_root, run_compiler

from crosswave.runtime import cuda, driver, gpu, hip, statuses
from crosswave.sim.calls import Code

PREAMBLE = """
#include <cstddef>
#include <tuple>
#include <type_traits>
template <class R, class... A> std::tuple<R, A...> parts(R (*)(A...));
#define PART(f, i) std::tuple_element_t<i, decltype(parts(&f))>
"""


def signature_checks(calls):
    for symbol, parameters, result in calls.values():
        yield f"std::tuple_size_v<decltype(parts(&{symbol}))> == {1 + len(parameters)}"
        for place, kind in enumerate((result, *parameters)):
            part = f"PART({symbol}, {place})"
            yield f"sizeof({part}) == {ctypes.sizeof(kind)} && !std::is_floating_point_v<{part}>"
            if issubclass(kind, ctypes._Pointer):
                yield f"sizeof(std::remove_pointer_t<{part}>) == {ctypes.sizeof(kind._type_)}"


def check(tmp_path, root, opening, conditions):
    source = tmp_path / "check.cpp"
    source.write_text(opening + PREAMBLE + "".join(f"static_assert({each});\n" for each in conditions))
    run_compiler("g++", "-std=c++17", "-fsyntax-only", "-w", "-I", root / "include", source)


def test_cuda(tmp_path):
    constants = [f"{name} == {value}" for name, value in vars(cuda).items() if name.startswith("CU")]
    assert len(constants) > 20
    head = struct.calcsize(driver.HEADER_CODES.partition("Q")[0])
    constants += [
        f"CUDA_ERROR_NOT_READY == {statuses.NOT_READY} && CUDA_ERROR_LAUNCH_FAILED == {statuses.LAUNCH_FAILURE}",
        f"CU_STREAM_NON_BLOCKING == {gpu.NON_BLOCKING} && CU_EVENT_DISABLE_TIMING == {gpu.DISABLE_TIMING}",
        f"CU_MEMHOSTALLOC_PORTABLE == {gpu.PORTABLE} && CU_MEMORYTYPE_HOST == {gpu.HOST_MEMORY}",
        f"CU_POINTER_ATTRIBUTE_MEMORY_TYPE == {gpu.MEMORY_TYPE}",
        f"CUDA_ERROR_INVALID_CONTEXT == {gpu.WRONG_CONTEXT[0]}",
        f"CUDA_ERROR_INVALID_HANDLE == {gpu.WRONG_CONTEXT[1]}",
        f"CU_STREAM_CAPTURE_MODE_RELAXED == {gpu.RELAXED_CAPTURE}",
        f"CU_STREAM_CAPTURE_STATUS_ACTIVE == {gpu.CAPTURE_ACTIVE}",
        f"sizeof(CUlaunchConfig) <= {driver.HEADER_BYTES}",
        f"offsetof(CUlaunchConfig, sharedMemBytes) == {cuda._SIZES.size - 4}",
        f"offsetof(CUlaunchConfig, hStream) == {head} && offsetof(CUlaunchConfig, attrs) == {head + 8}",
        f"offsetof(CUlaunchConfig, numAttrs) == {head + 8 + cuda._ATTRIBUTES.size - 4}",
        f"sizeof(CUlaunchAttribute) == {ctypes.sizeof(cuda._EARLY_START)}",
        "offsetof(CUlaunchAttribute, value) == 8",
        f"sizeof(CUtensorMap) == {cuda.TENSOR_MAP_BYTES}",
    ]
    # With this macro each name means the exported symbol of that name, and not its newest version.
    opening = "#define __CUDA_API_VERSION_INTERNAL\n#include <cuda.h>\n"
    check(tmp_path, cuda_root(), opening, [*constants, *signature_checks(cuda.CudaLibrary.calls)])


def test_hip(tmp_path):
    constants = [
        f"sizeof(hipDeviceProp_tR0600) == {hip.PROPERTIES_BYTES}",
        *(f"offsetof(hipDeviceProp_tR0600, {name}) == {at}" for name, at in hip.PROPERTY_OFFSETS.items()),
        f"hipMemcpyDefault == {hip.ANY_DIRECTION}",
        f"hipErrorNotReady == {statuses.NOT_READY} && hipErrorLaunchFailure == {statuses.LAUNCH_FAILURE}",
        f"hipStreamNonBlocking == {gpu.NON_BLOCKING} && hipEventDisableTiming == {gpu.DISABLE_TIMING}",
        f"hipHostMallocPortable == {gpu.PORTABLE} && hipMemoryTypeHost == {gpu.HOST_MEMORY}",
        f"HIP_POINTER_ATTRIBUTE_MEMORY_TYPE == {gpu.MEMORY_TYPE}",
        *(f"{code.name} == {code.value}" for code in Code),
        f"hipErrorNoDevice == {hip._NO_GPU[0]} && hipErrorInvalidDevice == {hip._NO_GPU[1]}",
        f"hipErrorInvalidImage == {hip.LOAD_FAILURES[0]} && hipErrorNoBinaryForGpu == {hip.LOAD_FAILURES[1]}",
        f"hipStreamCaptureModeRelaxed == {gpu.RELAXED_CAPTURE}",
        f"hipStreamCaptureStatusActive == {gpu.CAPTURE_ACTIVE}",
    ]
    opening = "#define __HIP_PLATFORM_AMD__\n#define __HIP_DISABLE_CPP_FUNCTIONS__\n"
    opening += "#include <hip/hip_runtime_api.h>\n"
    check(tmp_path, hip_root(), opening, [*constants, *signature_checks(hip.HipLibrary.calls)])
    header = (hip_root() / "include/hip/hip_runtime_api.h").read_text()
    for name in ("BUFFER_POINTER", "BUFFER_SIZE", "END"):
        assert f"#define HIP_LAUNCH_PARAM_{name} ((void*)0x0{getattr(hip, name)})" in header
