sources = files('cost.c', 'expert_cost.c', 'expert_homes.c', 'homes.c', 'host.c', 'host_files.c',
  'kv_homes.c', 'pass_size.c', 'plan.c', 'policy.c', 'report.c', 'row_curve.c', 'sizing.c')
needs = [forward_dep]
