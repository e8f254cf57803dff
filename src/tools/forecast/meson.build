sources = files('../../../kernels/cuda/workspace.c', 'card_names.c', 'cards.c', 'efficiency.c',
  'forecast.c', 'machine.c', 'machine_words.c', 'outline.c', 'outline_checkpoint.c',
  'outline_facts.c', 'outline_gguf.c', 'outline_tensors.c', 'peer.c', 'scenario.c', 'speculation.c',
  'target.c', 'yield.c')
needs = [import_dep, schedule_dep]
