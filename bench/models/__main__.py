"""Writes a random model of a real shape."""

import argparse
from dataclasses import replace
from pathlib import Path

from . import REAL_SHAPES, TYPES, write_model


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.models", description=__doc__)
    parser.add_argument("shape", choices=REAL_SHAPES)
    parser.add_argument("output", type=Path)
    parser.add_argument("--layers", type=int, help="default: the real model's")
    parser.add_argument("--type", choices=("Q4_K_M", *TYPES), help="default: the usual one")
    parser.add_argument("--shards", type=int, default=1)
    parser.add_argument("--mtp", action="store_true", help="add an MTP layer to a Qwen3.5")
    args = parser.parse_args()
    spec = REAL_SHAPES[args.shape]
    spec = replace(spec, n_layers=args.layers or spec.n_layers, type=args.type or spec.type)
    for path in write_model(replace(spec, mtp=args.mtp, n_shards=args.shards), args.output):
        print(path)


if __name__ == "__main__":
    main()
