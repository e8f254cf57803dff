sources = files('alphabet.c', 'draft.c', 'encode.c', 'merge.c', 'nfc.c', 'pre_table.c', 'special.c',
  'splitter.c', 'string_index.c', 'tokenizer.c')
needs = [model_dep, dependency('libpcre2-8')]
