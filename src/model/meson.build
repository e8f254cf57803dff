model_sources = files('arch.c', 'binder.c', 'experts.c', 'gguf.c', 'gguf_foreign.c', 'gguf_open.c',
  'gguf_parse.c', 'gguf_tensors.c', 'gguf_value.c', 'keys.c', 'model.c', 'own_draft.c', 'shape.c',
  'units.c')
model_dep = declare_dependency(
  link_with: static_library('model', model_sources, dependencies: prefetch_dep),
  dependencies: prefetch_dep)
