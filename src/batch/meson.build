batch_sources = files(
  'batch.c', 'digest.c', 'flights.c', 'index.c', 'input.c', 'lines.c', 'output.c', 'record.c',
  'resume.c', 'shard.c')
batch_dep = declare_dependency(
  link_with: static_library('batch', batch_sources, dependencies: api_dep),
  dependencies: api_dep)
