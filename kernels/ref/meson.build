sources = files('activate.c', 'attend.c', 'combine.c', 'delta.c', 'gather.c', 'logprobs.c',
  'matmul.c', 'move.c', 'norm.c', 'pages.c', 'ref.c', 'rope.c', 'route.c')
needs = [base_dep]
