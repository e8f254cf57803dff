# The headers of early liburing use a keyword that C11 lacks.
uring_dep = declare_dependency(dependencies: dependency('liburing'),
  compile_args: '-Dtypeof=__typeof__')
prefetch_libraries = [base_dep, cpu_dep, uring_dep, dependency('hwloc')]
prefetch_dep = declare_dependency(
  link_with: static_library('prefetch',
    files('commit.c', 'cache/expert_cache.c', 'cache/load.c', 'cache/moves.c', 'stream/upload_stage.c', 'files.c',
      'stream/disk_stage.c', 'stream/hop.c', 'image.c', 'stream/milestones.c', 'reader.c', 'stream/ring.c', 'cache/lfu.c', 'staging.c',
      'stream/streamer.c', 'topology.c'),
    dependencies: prefetch_libraries),
  dependencies: prefetch_libraries)
