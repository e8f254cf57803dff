sources = files('build_id.c', 'checker.c', 'sample_model.c', 'trust.c', 'verdict.c',
  'verdict_file.c')
needs = [plan_dep, import_dep]
