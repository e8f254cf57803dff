# The headers of early liburing use a keyword that C11 lacks.
uring_dep = declare_dependency(dependencies: dependency('liburing'),
  compile_args: '-Dtypeof=__typeof__')
prefetch_libraries = [base_dep, cpu_dep, uring_dep, dependency('hwloc')]
prefetch_dep = declare_dependency(
  link_with: static_library('prefetch',
    files('commit.c', 'files.c', 'image.c', 'link.c', 'reader.c', 'staging.c', 'topology.c',
      'cache/expert_cache.c', 'cache/lfu.c', 'cache/load.c', 'cache/milestones.c',
      'cache/moves.c', 'stream/disk_stage.c', 'stream/ring.c',
      'stream/stage_thread.c', 'stream/streamer.c', 'stream/upload_stage.c'),
    dependencies: prefetch_libraries),
  dependencies: prefetch_libraries)
