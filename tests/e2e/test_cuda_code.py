"""What can be known of the CUDA module's speed without a GPU: its machine code and its launches."""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from support import BUILD, ROOT, need

from bench.common import DEVICES
from bench.models import Spec

MODULE = DEVICES["cuda"].module
PIP_TOOLS = Path(sysconfig.get_path("purelib"), "nvidia/cu13/bin")

# One worker disassembles, once.
pytestmark = pytest.mark.xdist_group("cuda-code")

# F16 comes in 16-byte loads. Q8_0 comes in 8-byte loads, with its scales.
EITHER_KV = {"LDG.128", "LDG.64", "LDG.U16", "LDG"}
# By kernel: a pattern for its symbol, the instruction that marks its hot loops, and the only
# accesses to global memory in them. Disassembling every kernel would take ten times as long.
HOT_LOOPS = {
    "Q4_K": ("matvecI4Q4_KLi1E", "IDP.4A", {"LDG.128", "LDG"}),
    "Q6_K": ("matvecI4Q6_KLi1E", "IDP.4A", {"LDG.128", "LDG.64", "LDG", "LDG.U16", "LDG.S8"}),
    "Q8_0": ("matvecI4Q8_0Li1E", "IDP.4A", {"LDG.128", "LDG.64", "LDG"}),
    "MXFP4": ("matvecI5MXFP4Li1E", "IDP.4A", {"LDG.128", "LDG.64", "LDG"}),
    "tensor attention": ("attend_tensorILi128ELb0E", "HMMA", {"LDG.128", "LDG"}),
    "large attention": ("attend_foursI8PageWalk", "BAR", EITHER_KV),
    "sparse attention": ("attend_foursI8ListWalk", "BAR", EITHER_KV),
    "large attention in float32": ("attend_floatsI8PageWalk", "LDG.64", {"LDG.64"}),
    "sparse attention in float32": ("attend_floatsI8ListWalk", "LDG.64", {"LDG.64"}),
    "index scores": ("score_keys", "LDG.64", {"LDG.64"}),
    "index counts": ("list_slots", "ATOMS", {"LDG"}),
    "delta step": ("step_runs", "LDG.128", {"LDG.128", "LDG.64", "STG.128"}),
    "gather": ("gather_rows", "STG.128", {"LDG.128", "STG.128"}),
}
# Their sigmoids divide, and gains come a float at a time.
SIGMOID_LOOPS = {
    "write streams": ("write_streams", "LDG.128", {"LDG.128", "STG.128", "LDG", "STG"}),
    "read streams": ("read_streams", "LDG.128", {"LDG.128"}),
    "match streams": ("match_streams", "LDG.128", {"LDG.128", "STG.128", "LDG"}),
    "convolution": ("filter_runs", "LDG.128", {"LDG.128", "STG.128"}),
}
LOOPS = HOT_LOOPS | SIGMOID_LOOPS
# The most instructions in a hot loop, for each of those that do its work. Tensor-core attention
# holds code for both types of KV, and a step runs only one.
INSTRUCTIONS = {
    "large attention": (39, ("HMMA",)),
    "sparse attention": (65, ("HMMA",)),
    "large attention in float32": (1.45, ("FFMA",)),
    "sparse attention in float32": (1.45, ("FFMA",)),
    "index scores": (1.6, ("FFMA",)),
    "index counts": (27, ("ATOMS",)),
    "write streams": (81, ("LDG.128", "STG.128")),
    "read streams": (64, ("LDG.128",)),
    "match streams": (21, ("LDG.128", "STG.128")),
    "convolution": (62, ("LDG.128", "STG.128")),
}
# The most loads of each width for a slice of 32 weights, which takes eight IDP.4A. Two slices share
# the loads of their activations. The narrow loads are of scales.
LOADS_A_SLICE = {
    "Q4_K": {"LDG.128": 3, "LDG": 1},
    "Q6_K": {"LDG.128": 1, "LDG.64": 6, "LDG": 0.5, "LDG.U16": 1, "LDG.S8": 2},
    "Q8_0": {"LDG.128": 1, "LDG.64": 5, "LDG": 0.5},
    "MXFP4": {"LDG.128": 1, "LDG.64": 3, "LDG": 0.5},
}
# The fused matmul's tiles, as (rows, outputs): the kernel's M and N, and how often the mean warp
# runs the code that unpacks, for each span.
FUSED_TYPES = ("Q4_K", "Q6_K", "Q8_0", "IQ4_XS")
FUSED_TILES = {
    (32, 32): (2, 4, 1),
    (64, 32): (2, 4, 1 / 2),
    (128, 32): (2, 4, 1 / 4),
    (64, 64): (4, 8, 2),
    (128, 64): (4, 8, 1),
}
# Local memory, doubles, and the reciprocal with which every division of integers starts.
SLOW = re.compile(r"LDL|STL|D(ADD|MUL|FMA|SETP)|.*\.F64|I2F.*\.RP|MUFU\.RCP")


def cuobjdump(*args):
    need(MODULE.exists(), "the CUDA module was not built: it needs the CUDA toolkit")
    path = f"{PIP_TOOLS}:{os.environ['PATH']}"
    for tool in ("cuobjdump", "nvdisasm"):
        need(shutil.which(tool, path=path), f"{tool} is not installed")
    command, env = ["cuobjdump", *args, MODULE], os.environ | {"PATH": path}
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout


@cache
def resources():
    """Each kernel, for each card: its symbol, and its bytes of stack and of local memory."""
    pattern = r"Function (\S+):\s+REG:\d+ STACK:(\d+) SHARED:\d+ LOCAL:(\d+)"
    return re.findall(pattern, cuobjdump("-res-usage"))


@cache
def listings():
    """The code of the kernels named here, by symbol, as (address, opcode, operands)."""
    archs = set(map(int, re.findall(r"sm_(\d+)", cuobjdump("-lelf")))) & {75, 80, 86, 89}
    need(archs, "the build has no code for Turing, Ampere or Ada")
    fused = rf"fused_matmulI\d({'|'.join(FUSED_TYPES)}).*TensorCores"
    wanted = "|".join(["copy_words", "cap_rows", fused, *(row[0] for row in LOOPS.values())])
    symbols = {symbol for symbol, _, _ in resources() if re.search(wanted, symbol)}
    text = cuobjdump("-sass", "-arch", f"sm_{max(archs)}", "-fun", ",".join(symbols))
    line = re.compile(r"/\*(\w{4,})\*/\s+(?:@\S+ )?([A-Z][\w.]*)([^;]*);")
    return {
        part.split()[0]: [
            (int(address, 16), re.sub(r"\.(E|CONSTANT|SYS)\b", "", opcode), operands)
            for address, opcode, operands in line.findall(part)
        ]
        for part in text.split("Function : ")[1:]
    }


def listing(pattern):
    (code,) = (code for symbol, code in listings().items() if re.search(pattern, symbol))
    return code


def hot_loops(kernel):
    """The opcodes of each innermost loop, among those that hold the kernel's mark."""
    pattern, mark, _ = LOOPS[kernel]
    code, loops = listing(pattern), {}
    # After the last exit come detours for diverged warps, whose jumps back are no loops.
    last_exit = max(address for address, name, _ in code if name == "EXIT")
    for end, opcode, operands in code:
        if opcode.startswith("BRA") and (start := int(operands.split()[-1], 16)) < end < last_exit:
            body = Counter(name for address, name, _ in code if start <= address <= end)
            if any(name.startswith(mark) for name in body):
                loops[start, end] = body
    inner = [
        body
        for (start, end), body in loops.items()
        if sum(start <= first and last <= end for first, last in loops) == 1
    ]
    assert inner, f"no loop has {mark}"
    return inner


def accesses(opcodes):
    return {name for name in opcodes if name.startswith(("LDG", "STG"))}


def test_no_kernel_uses_local_memory():
    assert len(resources()) > 100
    assert [row for row in resources() if row[1:] != ("0", "0")] == []


@pytest.mark.parametrize("kernel", HOT_LOOPS)
def test_hot_loops_have_wide_accesses_and_nothing_slow(kernel):
    for loop in hot_loops(kernel):
        assert accesses(loop) <= HOT_LOOPS[kernel][2]
        assert not list(filter(SLOW.match, loop))


@pytest.mark.parametrize("kernel", INSTRUCTIONS)
def test_hot_loops_spend_few_instructions_beside_their_work(kernel):
    most, useful = INSTRUCTIONS[kernel]
    for loop in hot_loops(kernel):
        assert accesses(loop) <= LOOPS[kernel][2]
        assert loop.total() <= most * sum(n for name, n in loop.items() if name.startswith(useful))


def test_the_cap_loads_four_values_before_it_stores_one():
    opcodes = [name for _, name, _ in listing("cap_rows")]
    assert [name for name in opcodes if accesses([name])] == 4 * ["LDG"] + 4 * ["STG"]
    assert len(opcodes) <= 4 * 75


@pytest.mark.parametrize("kernel", LOADS_A_SLICE)
def test_loads_for_a_slice_of_weights(kernel):
    for loop in hot_loops(kernel):
        n_slices = sum(n for name, n in loop.items() if name.startswith("IDP.4A")) / 8
        assert accesses(loop)
        for name in accesses(loop):
            assert loop[name] / n_slices <= LOADS_A_SLICE[kernel].get(name, 0), name


def fused_instructions(weight_type, tile):
    """For 1,024 multiply-adds, in the loop over spans: all of it, unpacking and barriers too."""
    m, n, n_unpackings = FUSED_TILES[tile]
    code = listing(rf"fused_matmulI\d{weight_type}.*TensorCoresELi{m}ELi{n}E")
    products = [address for address, name, _ in code if name.startswith("IMMA")]
    jumps = [(int(to.split()[-1], 16), at) for at, name, to in code if name.startswith("BRA")]
    loops = sorted(jump for jump in jumps if jump[0] < products[0] < jump[1])
    (start, end), *inner = loops  # an inner loop takes a span's two groups
    body = [(at, name) for at, name, _ in code if start <= at <= end]
    assert not [name for _, name in body if SLOW.match(name)]
    barrier = max(at for at, name in body if name.startswith("BAR"))
    n_unpacking = sum(at <= barrier for at, _ in body)
    twice = [(at, name) for at, name in body for first, last in inner if first <= at <= last]
    sizes = {"IMMA.16832.S8.S8": 4, "IMMA.16816.S8.S8": 2}
    n_thousands = sum(sizes.get(name, 0) for _, name in body + twice)
    assert n_thousands == 2 * m * n * 4
    # A warp with nothing to unpack jumps over all but the barriers and their surroundings.
    skips = [(at, to) for to, at in jumps if start <= at < to <= barrier]
    n_idling = sum(not any(a < at < b for a, b in skips) for at, _ in body if at <= barrier)
    n_idling *= max(1 - n_unpackings, 0)
    return (len(body + twice) + (n_unpackings - 1) * n_unpacking + n_idling) / n_thousands


@pytest.mark.parametrize("weight_type", FUSED_TYPES)
@pytest.mark.parametrize("tile", FUSED_TILES, ids=str)
def test_the_fused_matmul_spends_no_more_instructions_than_its_peer(weight_type, tile):
    """docs/internals/cuda.md has both figures, the peer's in brackets."""
    need("sm_86" in cuobjdump("-lelf"), "the build has no code for sm_86")
    row = re.search(
        rf"\| {tile[0]} \| {tile[1]} \|(.*)", (ROOT / "docs/internals/cuda.md").read_text()
    )
    ours, peers = re.findall(r"([\d.]+) \(([\d.]+)\)", row[1])[FUSED_TYPES.index(weight_type)]
    counted = fused_instructions(weight_type, tile)
    assert counted <= float(peers)
    assert counted <= 1.02 * float(ours)


def test_the_urgent_upload_moves_sixteen_bytes_at_a_time():
    assert accesses(name for _, name, _ in listing("copy_words")) == {"LDG.128", "STG.128"}


def test_a_division_counts_as_slow():
    """The delta kernel divides before its loop, to find its head."""
    assert any(SLOW.match(name) for _, name, _ in listing("step_runs"))


def compile_as_the_build_does(folder, source):
    need(MODULE.exists(), "the CUDA module was not built: it needs the CUDA toolkit")
    target = f"{MODULE.relative_to(BUILD)}.p/copy.cu.o"
    commands = subprocess.check_output(["ninja", "-C", BUILD, "-t", "commands", target], text=True)
    command = shlex.split(commands.splitlines()[-1].split(" -MD ")[0])
    need("-Xptxas=-Werror" in command, "with this nvcc, only -Dwerror=true makes them errors")
    (folder / "planted.cu").write_text(source)
    command = [word for word in command if not word.startswith("-gencode")]
    return subprocess.run(
        [*command, "-cubin", "planted.cu"], cwd=folder, capture_output=True, text=True
    )


@pytest.mark.parametrize("name", ["matvec.cu", "fused_dp4a.cu"])
def test_parameters_are_not_copied_without_grid_constants(tmp_path, name):
    """Pascal has none, and CUDA 13 cannot build for it. A copy would be in local memory."""
    lines = ('include "kernels/cuda/arch.cuh"', "undef PS_GRID_CONSTANT", "define PS_GRID_CONSTANT")
    source = "".join(f"#{line}\n" for line in (*lines, f'include "kernels/cuda/{name}"'))
    done = compile_as_the_build_does(tmp_path, source)
    assert done.returncode == 0, done.stderr


IN_LOCAL_MEMORY = """
extern "C" __global__ void __launch_bounds__(1024, 1) spills(volatile float *x) {
    float kept[80];
    _Pragma("unroll") for (int i = 0; i < 80; i++) kept[i] = x[i];
    _Pragma("unroll") for (int i = 0; i < 80; i++) x[i] = kept[79 - i];
}
extern "C" __global__ void indexes(int *x) {
    int local[64];
    for (int i = 0; i < 64; i++) local[x[i] & 63] = i;
    *x = local[x[64] & 63];
}
"""


@pytest.mark.parametrize(
    ("source", "errors"),
    [
        (IN_LOCAL_MEMORY, ["are spilled .*'spills'", "Local memory .*'indexes'"]),
        ("__global__ void widens(float *x) { *x *= 0.1; }", ["double precision"]),
    ],
    ids=["a spill and a local array", "a double"],
)
def test_the_build_refuses(tmp_path, source, errors):
    done = compile_as_the_build_does(tmp_path, source)
    assert done.returncode != 0
    for words in errors:
        assert re.search(f"error.*{words}", done.stderr), done.stderr


ONE_TOKEN = Spec(type="Q4_K", vocabulary="bpe", ffn_width=256, n_layers=2)
MIXTURE = replace(ONE_TOKEN, n_experts=4, n_used=2)
# By docs/internals/cuda.md's name: a model, of which one more layer is the one to count.
LAYERS = {
    "Llama": replace(ONE_TOKEN, n_layers=1),
    "Qwen3 MoE": replace(MIXTURE, arch="qwen3moe", n_layers=1),
    "Qwen3.5, delta net": replace(ONE_TOKEN, arch="qwen35"),
    "Qwen3.5, attention": replace(ONE_TOKEN, arch="qwen35", n_layers=3),
    "gpt-oss": replace(MIXTURE, arch="gpt-oss", n_layers=1),
    "Gemma 3": replace(ONE_TOKEN, arch="gemma3", n_layers=1),
    "GLM-4.5": replace(MIXTURE, arch="glm4moe", n_layers=2),
    "MiniMax-M2": replace(MIXTURE, arch="minimax-m2", n_layers=1),
    "Granite MoE": replace(MIXTURE, arch="granitemoe", n_layers=1),
    "Mistral 3": replace(ONE_TOKEN, arch="mistral3", n_layers=1),
    "Qwen4, delta net": replace(MIXTURE, arch="qwen4exp", stream_rank=256),
    "Qwen4, attention": replace(MIXTURE, arch="qwen4exp", stream_rank=256, n_layers=3),
    "Gemma 4": replace(ONE_TOKEN, arch="gemma4"),
    "Gemma 4, MoE": replace(MIXTURE, arch="gemma4"),
    "DeepSeek, MoE": replace(MIXTURE, arch="deepseek2"),
    "Muse Glimmer": replace(ONE_TOKEN, arch="muse-glimmer"),
}


@pytest.mark.parametrize("layer", LAYERS)
def test_launches_for_a_decoded_token_are_no_more_than_documented(emulated, make_model, layer):
    def count(spec):
        """Each takes a virtual second. Loading has launches too, which this leaves out."""
        env = {"PENSTOCK_EMU_KERNEL_SECONDS": 1}
        stats = emulated.generate(make_model(spec), spec.prompt(1), n=2, env=env).stats
        return round(stats["decode"]["device_seconds"])

    spec = LAYERS[layer]
    n_launches = count(replace(spec, n_layers=spec.n_layers + 1)) - count(spec)
    documented = re.search(
        rf"\| {layer} \| (\d+) \|", (ROOT / "docs/internals/cuda.md").read_text()
    )
    assert 0 < n_launches <= int(documented[1])


@pytest.mark.parametrize(
    ("card", "advice"),
    [(52, "too old"), (61, "-Dgpu_archs=61 and the nvcc of CUDA 12"), (75, "-Dgpu_archs=75 (")],
)
def test_a_card_without_code_is_told_how_to_build(emulated, make_model, card, advice):
    env = {"PENSTOCK_EMU_ARCH": card, "PENSTOCK_EMU_CODE": 86}
    done = emulated("run", "-m", make_model(ONE_TOKEN), "-p", "a", "--device", "cuda", env=env)
    assert done.returncode == 1 and advice in done.stderr


def test_kernels_are_chosen_by_the_code_and_not_by_the_card(emulated, make_model):
    """A new card may run Pascal's PTX, whose tensor-core kernel only traps."""
    env = {"PENSTOCK_EMU_ARCH": 86, "PENSTOCK_EMU_CODE": 61}
    emulated.generate(make_model(ONE_TOKEN), ONE_TOKEN.prompt(8), env=env)
