sources = files('model.c', 'report.c', 'selftest.c')
needs = [runtime_dep]
