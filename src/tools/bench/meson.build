sources = files('bench.c', 'columns.c', 'lists.c', 'measure.c', 'page.c', 'peer.c', 'result.c',
  'text.c', 'write.c')
needs = [runtime_dep, forecast_dep, page_dep]
