unit_tests += [
  ['probe-cache', files('test_cache.c'), probe_dep],
  ['probe-rates', files('test_rates.c'), [probe_dep, cpu_dep]],
  ['probe-warnings', files('test_warnings.c'), probe_dep],
]
