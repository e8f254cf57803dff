hub_sources = files(
  'api.c', 'cache.c', 'choose.c', 'choose_checkpoint.c', 'download.c', 'file_name.c', 'header.c',
  'http.c', 'hub.c', 'listing.c', 'name.c', 'peek.c', 'settings.c', 'stream.c')
hub_deps = [model_dep, dependency('libcurl'), dependency('jansson'), dependency('libcrypto')]
hub_dep = declare_dependency(
  link_with: static_library('hub', hub_sources, dependencies: hub_deps),
  dependencies: hub_deps)
