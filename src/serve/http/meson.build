sources = files('body.c', 'completions.c', 'keys.c', 'listener.c', 'metrics.c', 'pool.c',
  'request_queue.c', 'routes.c', 'send.c', 'server.c', 'tokens.c')
needs = [api_dep, schedule_dep, dependency('libmicrohttpd'), dependency('libcrypto')]
