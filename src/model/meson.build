model_sources = files('gguf.c', 'gguf_foreign.c', 'gguf_open.c', 'gguf_parse.c', 'gguf_value.c')
model_dep = declare_dependency(
  link_with: static_library('model', model_sources, dependencies: base_dep),
  dependencies: base_dep)
