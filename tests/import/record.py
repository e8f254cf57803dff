"""Records what transformers makes of each tiny checkpoint, and holds llama.cpp to it on the import.

It needs torch, transformers, sentencepiece, protobuf, gguf and llama-cpp-python:

    PYTHONPATH=.:tests/e2e:tests/fixtures python tests/import/record.py build/penstock [FOLDER...]

Given FOLDERs of real checkpoints, it checks those instead, and records nothing.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import llama_oracle
import numpy as np
import torch
import transformers
from import_cases import CASES, MIXTURES, PROMPT, TOLERANCES, fuse_experts
from import_tokenizers import TEXTS
from llama_oracle import distances as distance

HERE = Path(__file__).parent


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout


def reference(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    if (folder / "tokenizer.json").exists():  # as saved: some classes would rebuild its steps
        tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not any(report.values()), report
    with torch.no_grad():
        logits = model(torch.tensor([tokenizer.encode(PROMPT)])).logits[0, -1].numpy()
    return [tokenizer.encode(text) for text in TEXTS], logits


def check_llama_cpp(args, folder, ids, logits, tolerance):
    with tempfile.TemporaryDirectory() as scratch:
        gguf = Path(scratch, "model.gguf")
        run(args.penstock, "import", folder, "-o", gguf)
        assert [llama_oracle.tokenize(gguf, text) for text in TEXTS] == ids
        error = distance(llama_oracle.ask(gguf, [PROMPT])[1][0], logits)
    print(f"{folder.name}: llama.cpp has the same ids, and logits within {error:.3%}")
    assert error < tolerance


def check_saved_forms(args, case, folder, logits):
    """transformers reads the tests' fused form, and both forms that it saves import alike."""
    checkpoint = case.build()
    fuse_experts(checkpoint)
    assert np.array_equal(reference(checkpoint.write(folder / "ours"))[1], logits)
    dtype = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}[case.dtype]
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    run(args.penstock, "import", folder, "-o", folder / "a.gguf")
    for is_original in (True, False):
        saved = case.build().write(folder / str(is_original) / folder.name)
        model.save_pretrained(saved, save_original_format=is_original)
        assert (b"gate_up_proj" in (saved / "model.safetensors").read_bytes()) != is_original
        (saved / "generation_config.json").unlink()  # this and the ids are the class's defaults
        config = json.loads((saved / "config.json").read_text())
        config = {key: value for key, value in config.items() if not key.endswith("_token_id")}
        (saved / "config.json").write_text(json.dumps(config))
        run(args.penstock, "import", saved, "-o", folder / "b.gguf")
        assert (folder / "a.gguf").read_bytes() == (folder / "b.gguf").read_bytes()


def record(args, scratch):
    all_ids, all_logits = {}, {}
    for name, case in CASES.items():
        checkpoint = case.build()
        ids, logits = reference(checkpoint.write(scratch / name))
        if case.model_type in (*MIXTURES, "granitemoe"):
            check_saved_forms(args, case, scratch / name, logits)
        expected = logits
        if case.model_type == "qwen3_moe" and not checkpoint.config.get("norm_topk_prob"):
            # llama.cpp renormalises whatever the file says.
            _, expected = reference(case.build(norm_topk_prob=True).write(scratch / "scaled"))
            assert distance(expected, logits) > 0.05, "the test would not notice renormalising"
        check_llama_cpp(args, scratch / name, ids, expected, TOLERANCES[case.dtype])
        assert all_ids.setdefault(case.tokenizer, ids) == ids
        all_logits[name] = logits
        if checkpoint.config.pop("rope_scaling", None):
            _, unscaled = reference(checkpoint.write(scratch / name))
            assert distance(unscaled, logits) > 0.1, "the test would not notice lost scaling"
    rows = ",\n".join(f' "{name}": {json.dumps(ids)}' for name, ids in all_ids.items())
    (HERE / "ids.json").write_text(
        f'{{\n "transformers": "{transformers.__version__}",\n{rows}\n}}\n'
    )
    np.savez(HERE / "logits.npz", **all_logits)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("penstock", type=Path)
    parser.add_argument("folders", type=Path, nargs="*")
    args = parser.parse_args()
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    for folder in args.folders:
        check_llama_cpp(args, folder, *reference(folder), max(TOLERANCES.values()))
    if not args.folders:
        with tempfile.TemporaryDirectory() as scratch:
            record(args, Path(scratch))


if __name__ == "__main__":
    main()
