gguf_bytes_dep = declare_dependency(dependencies: model_dep,
  link_with: static_library('gguf-bytes', 'gguf_bytes.c', dependencies: [support_dep, model_dep]))
unit_tests += [
  ['gguf', files('test_gguf.c'), gguf_bytes_dep],
  ['gguf-files', files('test_gguf_files.c'), gguf_bytes_dep],
  ['keys', files('test_keys.c'), gguf_bytes_dep],
]
