unit_tests += [
  ['batch-parts', files('test_parts.c'), [batch_dep, api_rig_dep]],
  ['batch-jobs', files('test_jobs.c'), [batch_dep, api_rig_dep]],
]
