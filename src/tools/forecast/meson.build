forecast_sources = files('outline.c', 'outline_checkpoint.c', 'outline_facts.c', 'outline_gguf.c', 'outline_tensors.c')
forecast_sources += files('card_names.c', 'cards.c', 'efficiency.c', 'forecast.c', 'machine.c',
  'machine_words.c', 'peer.c', 'scenario.c',
  '../../../kernels/cuda/workspace.c', 'speculation.c', 'target.c', 'yield.c')
forecast_libraries = [import_dep, schedule_dep]
forecast_dep = declare_dependency(
  link_with: static_library('forecast', forecast_sources, dependencies: forecast_libraries),
  dependencies: forecast_libraries)
