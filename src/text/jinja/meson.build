sources = files('access.c', 'builtin.c', 'case.c', 'collections.c', 'context.c', 'evaluate.c',
  'execute.c', 'expressions.c', 'filters.c', 'format.c', 'globals.c', 'jinja.c', 'lexer.c',
  'loop.c', 'methods.c', 'operators.c', 'parser.c', 'predicates.c', 'print.c', 'sequence_filters.c',
  'statements.c', 'store.c', 'text.c', 'value.c')
needs = [base_dep, dependency('jansson')]
overrides = ['optimization=1']
