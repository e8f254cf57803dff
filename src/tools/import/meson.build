sources = files('config.c', 'folder.c', 'gguf_source.c', 'header.c', 'import.c', 'quantise.c',
  'safetensors.c', 'sampling.c', 'tensors.c', 'vocab.c', 'vocab_json.c', 'vocab_proto.c',
  'vocab_settings.c', 'vocab_steps.c', 'weights.c')
needs = [base_dep, model_dep, dependency('jansson')]
