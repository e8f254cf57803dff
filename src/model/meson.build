model_sources = files('arch.c', 'binder.c', 'experts.c', 'gguf/gguf.c', 'gguf/foreign.c', 'gguf/open.c',
  'gguf/parse.c', 'gguf/tensors.c', 'gguf/value.c', 'keys.c', 'layers.c', 'model.c', 'own_draft.c', 'shape.c',
  'units.c', 'digest.c', 'fingerprint.c', 'sha.c')
model_needs = [prefetch_dep, dependency('libcrypto')]
model_dep = declare_dependency(
  link_with: static_library('model', model_sources, dependencies: model_needs),
  dependencies: model_needs)
