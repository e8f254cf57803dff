base_sources = files('clock.c', 'codebook_types.c', 'error.c', 'memstream.c', 'monitor.c',
  'quant.c', 'save.c', 'size.c', 'stopwatch.c', 'store.c', 'trace.c')
base_dep = declare_dependency(
  link_with: static_library('base', base_sources, include_directories: includes, pic: true),
  include_directories: includes,
  dependencies: [libm, threads])
