sources = files('commands.c', 'draft.c', 'json.c', 'models.c', 'page.c', 'report.c', 'text.c',
  'words.c')
needs = [forecast_dep, page_dep, runtime_dep]
