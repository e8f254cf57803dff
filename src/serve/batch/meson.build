batch_sources = files('batch.c', 'index.c', 'input.c', 'lines.c', 'output.c', 'pending_lines.c',
  'record.c', 'resume.c', 'shard.c')
batch_needs = [api_dep, dependency('libcrypto')]
batch_dep = declare_dependency(
  link_with: static_library('batch', batch_sources, dependencies: batch_needs),
  dependencies: batch_needs)
