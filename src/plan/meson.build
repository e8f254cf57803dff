plan_dep = declare_dependency(
  link_with: static_library('plan', files('cost.c', 'host.c', 'plan.c', 'report.c'),
    dependencies: prefetch_dep),
  dependencies: prefetch_dep)
