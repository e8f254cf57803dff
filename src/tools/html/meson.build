sources = files('axis.c', 'bars.c', 'figure.c', 'lines.c', 'markup.c', 'page.c')
needs = [base_dep, libm]
