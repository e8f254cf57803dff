selftest_sources = files('build_id.c', 'checker.c', 'sample_model.c', 'trust.c', 'verdict.c',
  'verdict_file.c')
selftest_needs = [plan_dep, import_dep]
selftest_dep = declare_dependency(
  link_with: static_library('selftest', selftest_sources, dependencies: selftest_needs),
  dependencies: selftest_needs)
