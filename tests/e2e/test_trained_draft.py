"""A trained model and its trained draft, whose near ties show the least change of rounding."""

import json

import pytest
from batch_jobs import Job, request
from support import BUILD, Program, need

from bench.common import CACHE

pytestmark = pytest.mark.xdist_group("trained")

MODEL, DRAFT = "HuggingFaceTB/SmolLM2-1.7B-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "The history of hydroelectric power begins"
N_TOKENS = 128


@pytest.fixture
def pair(tmp_path):
    """Both in Q8_0. Their downloads are kept between runs; these 2 GB are not."""
    program = Program(BUILD / "penstock", "cpu", tmp_path, timeout=900)
    env = {"HF_HOME": CACHE / "huggingface", "HF_HUB_OFFLINE": None}
    paths = {repo: tmp_path / f"{repo.split('/')[1]}.gguf" for repo in (DRAFT, MODEL)}
    try:
        for repo, path in paths.items():
            done = program("import", repo, "--quant", "q8_0", "-o", path, env=env)
            assert done.returncode in (0, 1), done.stderr
            need(done.returncode == 0, f"{repo} could not be downloaded: {done.stderr}")
        yield program, paths[MODEL], paths[DRAFT]
    finally:
        for path in paths.values():
            path.unlink(missing_ok=True)


def test_a_draft_changes_no_bit_of_128_tokens(pair):
    program, model, draft = pair
    job = Job(program, model, program.home / "in", program.home / "out")
    job.write([request(0, PROMPT, max_tokens=N_TOKENS, temperature=0, logprobs=5)])

    def answer(*flags):
        job.output.unlink(missing_ok=True)
        job.run("-t", 2, "--stats", program.home / "stats", *flags)
        n_passes = json.loads((program.home / "stats").read_text())["decode"]["passes"]
        return job.bodies()["0"]["choices"], n_passes

    plain, n_plain = answer("--no-draft")
    assert len(plain[0]["logprobs"]["tokens"]) == n_plain + 1 == N_TOKENS
    for nodes in [(), ("--draft-nodes", 40)]:
        drafted, n_passes = answer("-md", draft, *nodes)
        assert drafted == plain
    assert n_passes < n_plain / 2
