# The headers of early liburing use a keyword that C11 lacks.
uring_dep = declare_dependency(dependencies: dependency('liburing'),
  compile_args: '-Dtypeof=__typeof__')
prefetch_libraries = [base_dep, cpu_dep, uring_dep, dependency('hwloc')]
prefetch_dep = declare_dependency(
  link_with: static_library('prefetch',
    files('commit.c', 'depot.c', 'depot_load.c', 'depot_moves.c', 'feeder.c', 'files.c',
      'filler.c', 'hop.c', 'image.c', 'milestones.c', 'reader.c', 'ring.c', 'roster.c', 'staging.c',
      'streamer.c', 'topology.c'),
    dependencies: prefetch_libraries),
  dependencies: prefetch_libraries)
