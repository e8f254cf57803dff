probe_sources = files('blend.c', 'cache.c', 'disk.c', 'entry.c', 'kernels.c', 'link.c', 'probe.c',
  'microbench.c', 'report.c', 'warnings.c')
probe_needs = [plan_dep, prefetch_dep, hub_dep]
probe_dep = declare_dependency(
  link_with: static_library('probe', probe_sources, dependencies: probe_needs),
  dependencies: probe_needs)
