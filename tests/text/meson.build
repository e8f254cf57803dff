unit_tests += [
  ['sampler', files('test_sampler.c'), text_dep],
  ['stream', files('test_stream.c'), text_dep],
]
