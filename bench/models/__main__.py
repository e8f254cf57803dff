"""Writes a random model: of a published shape, or a tiny one of an architecture."""

import argparse
from dataclasses import replace
from pathlib import Path

from . import REAL_SHAPES, TINY_SHAPES, TYPES, write_model

SHAPES = REAL_SHAPES | TINY_SHAPES


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.models", description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("output", type=Path)
    parser.add_argument("--layers", type=int, help="default: the real model's")
    parser.add_argument("--type", choices=("Q4_K_M", *TYPES), help="default: the usual one")
    parser.add_argument("--shards", type=int, default=1)
    parser.add_argument("--mtp", action="store_true", help="add an MTP layer")
    parser.add_argument(
        "--ngram-rows", type=int, metavar="N", help="for each head of a Qwen4's table of n-grams"
    )
    parser.add_argument(
        "--sparse", action="store_true", help="leave the matrices as holes, which take no disk"
    )
    args = parser.parse_args()
    spec = SHAPES[args.shape]
    spec = replace(spec, n_layers=args.layers or spec.n_layers, type=args.type or spec.type)
    spec = replace(spec, mtp=args.mtp or spec.mtp, n_shards=args.shards, sparse_file=args.sparse)
    if args.ngram_rows is not None:
        spec = replace(spec, ngram_rows=args.ngram_rows)
    try:
        print(*write_model(spec, args.output), sep="\n")
    except (OSError, ValueError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
