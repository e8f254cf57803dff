sources = files('batch.c', 'index.c', 'input.c', 'lines.c', 'output.c', 'pending_lines.c',
  'record.c', 'resume.c', 'shard.c')
needs = [api_dep, dependency('libcrypto')]
