prefetch_libraries = [base_dep, cpu_dep, dependency('liburing'),
  dependency('hwloc', version: '>=2.4')]
prefetch_dep = declare_dependency(
  link_with: static_library('prefetch',
    files('depot.c', 'depot_load.c', 'depot_moves.c', 'feeder.c', 'files.c',
      'filler.c', 'hop.c', 'image.c', 'milestones.c', 'reader.c', 'ring.c', 'roster.c', 'staging.c',
      'streamer.c', 'topology.c'),
    dependencies: prefetch_libraries),
  dependencies: prefetch_libraries)
