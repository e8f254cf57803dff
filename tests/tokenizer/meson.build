recorded_words = declare_dependency(
  compile_args: '-DWORDS_JSON="@0@"'.format(meson.current_source_dir() / 'words.json'),
  dependencies: dependency('jansson'))
unit_tests += [
  ['tokenizer', files('test_tokenizer.c'), [tokenizer_dep, gguf_bytes_dep]],
  ['draft-vocabularies', files('test_draft.c'), [tokenizer_dep, gguf_bytes_dep]],
  ['pre-tokenizers', files('test_pre.c'), [tokenizer_dep, recorded_words]],
  ['nfc', files('test_nfc.c'), tokenizer_dep],
  ['vocabularies', files('test_vocabularies.c'), tokenizer_dep],
]
