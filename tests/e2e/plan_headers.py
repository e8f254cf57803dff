"""GGUF headers of any architecture, for tests that need no weights."""

import struct
from dataclasses import dataclass, field, replace
from math import prod

from bench.models import list_tensors
from bench.models.files import write_header
from bench.models.metadata import list_metadata

# Id, values a block, bytes a block and bytes of scale a row.
TYPES = {
    "F32": (0, 1, 4, 0),
    "Q8_0": (8, 32, 34, 0),
    "Q4_K": (12, 256, 144, 0),
    "IQ4_XS": (23, 256, 136, 0),
    "IQ4_XS_R8": (223, 256, 136, 0),
    "IQ1_S_R4": (219, 32, 6, 2),
    "unknown": (999, 1, 1, 0),
}


def pack(value):
    """Its kind and its bytes."""
    if isinstance(value, list):
        items = [pack(item) for item in value]
        head = struct.pack("<IQ", items[0][0], len(items))
        return 9, head + b"".join(data for _, data in items)
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    return (7, bytes([value])) if isinstance(value, bool) else (4, struct.pack("<I", value))


def attention(width, n_keys):
    shapes = {"q": width, "k": n_keys, "v": n_keys, "output": width}
    return {f"attn_{name}": (width, n_out) for name, n_out in shapes.items()}


def ffn(width, hidden, suffix="", *stack):
    up, down = (width, hidden, *stack), (hidden, width, *stack)
    return {f"ffn_gate{suffix}": up, f"ffn_up{suffix}": up, f"ffn_down{suffix}": down}


@dataclass
class Header:
    arch: str
    layers: list  # of {role: shape}, row length first
    keys: dict = field(default_factory=dict)  # a leading "." stands for the architecture's name
    width: int = 256
    n_vocab: int = 512
    type: str = "Q8_0"
    tied: bool = False

    def shapes(self):
        tables = ["token_embd"] if self.tied else ["token_embd", "output"]
        shapes = dict.fromkeys(tables, (self.width, self.n_vocab))
        for i, layer in enumerate(self.layers):
            shapes |= {f"blk.{i}.{role}": shape for role, shape in layer.items()}
        return shapes

    def tensor_bytes(self, shape):
        _, n_values, block_bytes, row_bytes = TYPES[self.type]
        return prod(shape[1:]) * (shape[0] // n_values * block_bytes + row_bytes)

    def encode(self):
        """The header, and the size of the data after it."""
        keys = {"general.architecture": self.arch, ".block_count": len(self.layers)}
        keys |= {".embedding_length": self.width} | self.keys
        shapes, offset = self.shapes(), 0
        out = b"GGUF" + struct.pack("<IQQ", 3, len(shapes), len(keys))
        for key, value in keys.items():
            kind, data = pack(value)
            out += pack(self.arch + key if key[0] == "." else key)[1]
            out += struct.pack("<I", kind) + data
        for name, shape in shapes.items():
            out += pack(name + ".weight")[1]
            out += struct.pack(
                f"<I{len(shape)}QIQ", len(shape), *shape, TYPES[self.type][0], offset
            )
            offset += -(-self.tensor_bytes(shape) // 32) * 32
        return out + bytes(-len(out) % 32), offset

    def file(self):
        header, data_bytes = self.encode()
        return header + bytes(data_bytes)

    def write_sparse(self, path):
        header, data_bytes = self.encode()
        with path.open("wb") as file:
            file.write(header)
            file.truncate(len(header) + data_bytes)
        return path


def write_hollow(spec, path):
    """A generated model's file with a hole where its weights would be, and few tokens."""
    tensors = list_tensors(spec)
    write_header(path, spec, list_metadata(replace(spec, n_vocab=512)), tensors)
    with path.open("ab") as file:
        file.truncate(file.tell() + spec.n_bytes + spec.alignment * (len(tensors) + 1))
    return path
