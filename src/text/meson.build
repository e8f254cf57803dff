sources = files('candidates.c', 'chain.c', 'sampler.c', 'stream.c')
needs = [base_dep]
