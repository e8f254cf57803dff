sources = files('perplexity.c')
needs = [runtime_dep]
