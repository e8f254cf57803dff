import_sources = files(
  'config.c', 'folder.c', 'gguf_source.c', 'header.c', 'import.c',
  'quantise.c', 'safetensors.c', 'sampling.c', 'tensors.c', 'vocab.c', 'vocab_json.c',
  'vocab_proto.c', 'vocab_settings.c', 'vocab_steps.c', 'weights.c')
import_needs = [base_dep, model_dep, dependency('jansson')]
import_dep = declare_dependency(
  link_with: static_library('import', import_sources, dependencies: import_needs),
  dependencies: import_needs)
