model_sources = files('arch.c', 'binder.c', 'experts.c', 'gguf/gguf.c', 'gguf/foreign.c', 'gguf/open.c',
  'gguf/parse.c', 'gguf/tensors.c', 'gguf/value.c', 'keys.c', 'model.c', 'own_draft.c', 'shape.c',
  'units.c')
model_dep = declare_dependency(
  link_with: static_library('model', model_sources, dependencies: prefetch_dep),
  dependencies: prefetch_dep)
