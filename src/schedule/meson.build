schedule_libraries = [engine_dep, tokenizer_dep, text_dep, ref_dep]
schedule_sources = files('demand.c', 'flight.c', 'pages.c', 'scheduler.c', 'scores.c',
  'sharing.c')
schedule_dep = declare_dependency(
  link_with: static_library('schedule', schedule_sources, dependencies: schedule_libraries),
  dependencies: schedule_libraries)
