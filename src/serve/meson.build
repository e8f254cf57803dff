frontend_sources = files('conversation.c', 'daemon.c', 'frontend.c', 'job.c')
frontend_needs = [runtime_dep, batch_dep, serve_dep]
frontend_dep = declare_dependency(
  link_with: static_library('frontend', frontend_sources,
    dependencies: frontend_needs),
  dependencies: frontend_needs)
