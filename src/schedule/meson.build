schedule_libraries = [engine_dep, draft_dep, tokenizer_dep, ref_dep]
schedule_sources = files('checkpoints.c', 'demand.c', 'draft_steps.c', 'drafter.c', 'sequence.c',
  'batch_builder.c', 'pages.c', 'scheduler.c', 'logprobs.c', 'page_table.c')
schedule_dep = declare_dependency(
  link_with: static_library('schedule', schedule_sources, dependencies: schedule_libraries),
  dependencies: schedule_libraries)
