sources = files('activations.c', 'attention.c', 'blocks.c', 'delta.c', 'embed.c', 'ffn.c',
  'inputs/describe.c', 'inputs/runs.c', 'inputs/states.c', 'inputs/windows.c', 'kv_layout.c',
  'moe.c', 'mtp.c', 'output.c', 'routing.c', 'step.c')
needs = [model_dep]
