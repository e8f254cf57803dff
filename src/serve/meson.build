sources = files('conversation.c', 'daemon.c', 'frontend.c', 'job.c')
needs = [runtime_dep, batch_dep, serve_dep]
