serve_libraries = [api_dep, schedule_dep, dependency('libmicrohttpd'), dependency('libcrypto')]
serve_sources = files('body.c', 'completions.c', 'request_queue.c', 'keys.c', 'listener.c', 'metrics.c',
  'pool.c', 'routes.c', 'send.c', 'server.c', 'tokens.c')
serve_dep = declare_dependency(
  link_with: static_library('serve', serve_sources, dependencies: serve_libraries),
  dependencies: serve_libraries)
