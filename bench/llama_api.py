"""Times llama.cpp through PyPI's llama-cpp-python, with llama-bench's options and JSON.

Unlike llama-bench, it asks for the logits of every row, as a pass over draft tokens does. Otherwise
llama.cpp takes only the last row through the last layer's FFN, which is much of a model with few
layers. The tokens of the depth are computed once, and restored before each repetition.
"""

import argparse
import ctypes
import json
import random
import sys
import time

import llama_cpp

PASS_ROWS = 512


def numbers(text: str) -> list[int]:
    return [int(item) for item in text.split(",") if int(item)]


class Runner:
    def __init__(self, path: str, n_threads: int, n_positions: int) -> None:
        llama_cpp.llama_backend_init()
        loading = llama_cpp.llama_model_default_params()
        loading.load_mode = llama_cpp.LLAMA_LOAD_MODE_NONE  # a mapped file gets no huge pages
        model = llama_cpp.llama_model_load_from_file(path.encode(), loading)
        options = llama_cpp.llama_context_default_params()
        options.n_ctx, options.n_batch, options.n_ubatch = n_positions, PASS_ROWS, PASS_ROWS
        options.n_threads = options.n_threads_batch = n_threads
        options.swa_full = False
        self.context = model and llama_cpp.llama_init_from_model(model, options)
        if not self.context:
            sys.exit(f"llama.cpp cannot load {path}")
        self.n_vocab = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))
        self.batch = llama_cpp.llama_batch_init(PASS_ROWS, 0, 1)

    def run(self, first: int, n_tokens: int, n_rows: int, all_logits: bool = True) -> float:
        """The seconds that random tokens take, in passes of n_rows."""
        batch, seconds = self.batch, 0.0
        for at in range(first, first + n_tokens, n_rows):
            batch.n_tokens = min(n_rows, first + n_tokens - at)
            for i in range(batch.n_tokens):
                batch.token[i], batch.pos[i] = random.randrange(self.n_vocab), at + i
                batch.n_seq_id[i], batch.seq_id[i][0] = 1, 0
                batch.logits[i] = all_logits or i == batch.n_tokens - 1
            start = time.perf_counter()
            if llama_cpp.llama_decode(self.context, batch):
                sys.exit("llama.cpp failed in a pass")
            llama_cpp.llama_synchronize(self.context)
            seconds += time.perf_counter() - start
        return seconds

    def save(self) -> ctypes.Array[ctypes.c_uint8]:
        n_bytes: int = llama_cpp.llama_state_seq_get_size(self.context, 0)
        state = (ctypes.c_uint8 * n_bytes)()
        llama_cpp.llama_state_seq_get_data(self.context, state, len(state), 0)
        return state

    def restore(self, state: ctypes.Array[ctypes.c_uint8] | None) -> None:
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self.context), False)
        if state and not llama_cpp.llama_state_seq_set_data(self.context, state, len(state), 0):
            sys.exit("llama.cpp cannot restore its cache")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.llama_api", description=__doc__)
    parser.add_argument("-m", dest="model", required=True)
    parser.add_argument("-t", dest="threads", type=int, required=True)
    parser.add_argument("-p", dest="prompts", type=numbers, default="512")
    parser.add_argument("-n", dest="generations", type=numbers, default="128")
    parser.add_argument("-d", dest="depth", type=int, default=0)
    parser.add_argument("-r", dest="repetitions", type=int, default=5)
    parser.add_argument("-o", choices=["json"], default="json")
    args = parser.parse_args()
    tests = [(n, 0) for n in args.prompts] + [(0, n) for n in args.generations]
    runner = Runner(args.model, args.threads, args.depth + max(map(max, tests)))
    runner.run(0, args.depth, PASS_ROWS, all_logits=False)
    state = runner.save() if args.depth else None
    rows = []
    for n_prompt, n_gen in tests:
        rates, n_tokens = [], n_prompt + n_gen
        for _ in range(1 + args.repetitions):  # the first warms up
            runner.restore(state)
            rates.append(n_tokens / runner.run(args.depth, n_tokens, 1 if n_gen else PASS_ROWS))
        rows.append({"n_prompt": n_prompt, "n_gen": n_gen, "samples_ts": rates[1:]})
    print(json.dumps(rows))


if __name__ == "__main__":
    main()
