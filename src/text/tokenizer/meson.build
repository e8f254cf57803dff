tokenizer_needs = [model_dep, dependency('libpcre2-8')]
tokenizer_sources = files('alphabet.c', 'draft.c', 'encode.c', 'merge.c', 'nfc.c',
  'pre_table.c', 'special.c', 'splitter.c', 'string_index.c', 'tokenizer.c')
tokenizer_dep = declare_dependency(
  link_with: static_library('tokenizer', tokenizer_sources, dependencies: tokenizer_needs),
  dependencies: tokenizer_needs)
