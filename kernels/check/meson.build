check_weights_source = files('weights.c')
check_case_sources = files('delta_cases.c', 'kv_cases.c', 'matmul_cases.c', 'move_cases.c',
  'row_cases.c', 'score_cases.c')
check_sources = files('bench.c', 'main.c', 'placement.c', 'trial.c') + check_weights_source
