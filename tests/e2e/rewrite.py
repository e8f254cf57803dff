"""Copies of a GGUF with other tensors, as other converters would have written it."""

from gguf import GGMLQuantizationType, GGUFReader, GGUFValueType, GGUFWriter, dequantize

F32 = GGMLQuantizationType.F32


def rewrite(source, path, change):
    """`change` edits a dict from each tensor's name to its stored rows and its type."""
    reader = GGUFReader(source)
    tensors = {tensor.name: (tensor.data, tensor.tensor_type) for tensor in reader.tensors}
    change(tensors)
    writer = GGUFWriter(path, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            element = field.types[-1] if field.types[0] == GGUFValueType.ARRAY else None
            writer.add_key_value(key, field.contents(), field.types[0], element)
    for name, (rows, stored) in tensors.items():
        writer.add_tensor(name, rows, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def decode(tensors):
    """The same weights in F32."""
    for name, (rows, stored) in tensors.items():
        tensors[name] = dequantize(rows, stored), F32
