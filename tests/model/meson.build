gguf_bytes_dep = declare_dependency(sources: files('gguf_bytes.c'), dependencies: model_dep)
unit_tests += [
  ['gguf', files('test_gguf.c'), gguf_bytes_dep],
  ['gguf-files', files('test_gguf_files.c'), gguf_bytes_dep],
]
