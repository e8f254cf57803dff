sources = files('acceptance.c', 'lookup.c', 'prices.c', 'trees.c')
needs = [plan_dep, text_dep]
