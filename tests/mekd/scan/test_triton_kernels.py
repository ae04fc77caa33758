"""The Triton kernels compile for real GPUs, which needs neither a GPU nor nvcc."""

import re
import subprocess

import pytest

triton = pytest.importorskip("triton")

SIZE_ARGUMENTS = ("batch", "length", "channels", "groups", "state_size")
SEQUENCE_ARGUMENTS = ("u", "delta", "z", "out", "grad_out", "grad_u", "grad_delta", "grad_z")

for_each_kernel = pytest.mark.parametrize("name", ["scan_forward", "scan_backward"])


def compile_kernel(kernel, settings, capability, dtype, is_gated):
    """Compile as a launch with `settings` would, for aligned tensors."""
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    constants = {key: value for key, value in settings.items() if key in kernel.arg_names}
    options = {key: value for key, value in settings.items() if key not in constants}
    constants["SOFTPLUS"] = True
    if not is_gated:
        constants |= {argument: None for argument in ("z", "grad_z") if argument in kernel.arg_names}
    argument_types = (
        dict.fromkeys(SIZE_ARGUMENTS, "i32")
        | dict.fromkeys(SEQUENCE_ARGUMENTS, f"*{dtype}")
        | dict.fromkeys(constants, "constexpr")
    )
    signature = {argument: argument_types.get(argument, "*fp32") for argument in kernel.arg_names}
    alignments = {
        (index,): [["tt.divisibility", 16]] for index, kind in enumerate(signature.values()) if kind[0] == "*"
    }
    source = ASTSource(kernel, signature, constants, alignments)
    return triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)


def assert_fits_in_registers(compiled, capability, directory):
    assert compiled.metadata.enable_fp_fusion
    assert f"sm_{capability}" in compiled.asm["ptx"]
    assert compiled.metadata.shared <= 48 * 1024
    path = directory / "kernel.cubin"
    path.write_bytes(compiled.asm["cubin"])
    usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", path], text=True)
    # ptxas spills registers to the stack.
    assert re.findall(r"(?:STACK|LOCAL):(\d+)", usage) == ["0", "0"], usage


@pytest.fixture(autouse=True)
def disable_default_fusion(monkeypatch):
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "0")


@for_each_kernel
@pytest.mark.parametrize(
    ("capability", "dtype", "channels", "state_size"),
    [(86, "fp32", 640, 16), (90, "bf16", 640, 16), (90, "fp16", 37, 5)],
)
def test_sequential_kernel_compiles_without_spills(name, capability, dtype, channels, state_size, tmp_path):
    from mekd.scan import sequential_kernels, sequential_scan

    settings = sequential_scan.choose_kernel_options(channels, state_size, 32)
    compiled = compile_kernel(getattr(sequential_kernels, name), settings, capability, dtype, channels == 640)
    assert_fits_in_registers(compiled, capability, tmp_path)


@for_each_kernel
@pytest.mark.parametrize(("capability", "dtype", "is_gated"), [(86, "fp32", False), (90, "bf16", True)])
def test_associative_kernel_compiles_without_spills(name, capability, dtype, is_gated, tmp_path):
    from mekd.scan import associative_kernels, associative_scan

    settings = associative_scan.choose_tile_shape(640, 16, 32) | associative_scan.COMPILE_OPTIONS
    settings["groups"] = 1  # A launch turns an argument of 1 into a constant.
    compiled = compile_kernel(getattr(associative_kernels, name), settings, capability, dtype, is_gated)
    assert_fits_in_registers(compiled, capability, tmp_path)
