"""The fused matmul: the emulator's instructions against CuTe, and a trained model through them."""

import json
import subprocess
import sysconfig
from pathlib import Path

import pytest
from counts import Counts
from support import BUILD, FIXTURES, POLICIES, ROOT, need
from test_perplexity import score
from test_trained import trained  # noqa: F401 (a fixture)

CUTE = Path(sysconfig.get_path("purelib"), "cutlass_library/source/include")
# Its answer is in its first sentence, over 64 tokens from the question.
PROMPT = (
    "The power station at Glen Morie stands on the river Avon. A long steel pipe, called a "
    "penstock, brings water down from the lake to its two turbines, which were built in 1932 and "
    "rebuilt in 1987. In a wet year they light forty thousand homes, and in a dry year about half "
    "as many. Visitors may walk along the dam in summer.\n\n"
    "The power station at Glen Morie stands on the"
)


def test_the_emulated_instructions_follow_cutes_tables(emulated, tmp_path):
    need(CUTE.exists(), "nvidia-cutlass is not installed")
    source = "tests/emulator/integer_mma.cpp"
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    words = next(c["command"] for c in commands if c["file"].endswith(source)).split()
    headers = words[words.index("-isystem") + 1]
    toolkit = [f"-isystem{headers}", f"-isystem{headers}/cccl"]
    # Dropping unused sections drops what needs the rest of the emulator.
    flags = ["-std=c++17", "-mavx2", "-ffunction-sections", "-Wl,--gc-sections", f"-isystem{CUTE}"]
    sources = ["-Itests/emulator", source, "tests/emulator/tests/cute.cpp"]
    subprocess.run(
        ["c++", *flags, *toolkit, *sources, "-o", tmp_path / "cute"], cwd=ROOT, check=True
    )
    assert subprocess.check_output([tmp_path / "cute"], text=True).splitlines() == [
        "m8n8k16 64 of 64",
        "m16n8k16 128 of 128",
        "m16n8k32 128 of 128",
        "ldmatrix 128 of 128",
    ]


@pytest.mark.xdist_group("trained")
@pytest.mark.parametrize(("quant", "policy"), list(zip(("q8_0", "q4_0"), POLICIES, strict=True)))
def test_a_trained_model_streams_through_it(penstock, emulated, trained, tmp_path, quant, policy):  # noqa: F811
    need("SmolLM2" in trained.repo, "SmolLM2 could not be downloaded")
    model, report = tmp_path / "model.gguf", tmp_path / "report.json"
    done = penstock("import", trained.repo, "--quant", quant, "-o", model, env=trained.env)
    assert done.returncode == 0, done.stderr
    env = {"PENSTOCK_EMU_ORDER": policy, "PENSTOCK_EMU_REPORT": report}
    few_layers = ("-ngl", 4)

    run = emulated.generate(model, PROMPT, *few_layers, "-c", 128, n=3, env=env, timeout=600)
    assert run.stdout.strip() == "river Avon"
    assert run.stats["prefill"]["tokens"] > 64
    assert run.stats["plan"]["link_bytes"] > 0.75 * model.stat().st_size
    prompt = Counts(json.loads(report.read_text())).passes[0]
    assert prompt.of("fused_mma")["launches"] == 30 * 4 and not prompt["dequantised_bytes"]

    text, flags = (FIXTURES / "perplexity.txt").read_bytes(), ("-c", 256, "--chunks", 3)
    on_cpu = score(penstock, model, text, *flags)["perplexity"]
    on_gpu = score(emulated, model, text, *flags, *few_layers, env=env, timeout=600)["perplexity"]
    print(f"{quant}: perplexity {on_gpu} on the emulator, {on_cpu} on the CPU")
    assert on_gpu == pytest.approx(on_cpu, rel=0.01)
    assert Counts(json.loads(report.read_text())).of("fused_mma")["launches"] >= 30 * 4
