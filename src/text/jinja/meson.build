jinja_deps = [base_dep, dependency('jansson')]
jinja_sources = files(
  'access.c', 'builtin.c', 'case.c', 'collections.c', 'context.c', 'evaluate.c', 'execute.c',
  'expressions.c', 'filters.c', 'format.c', 'globals.c', 'jinja.c', 'lexer.c', 'loop.c',
  'methods.c', 'operators.c', 'parser.c', 'predicates.c', 'print.c', 'sequence_filters.c',
  'statements.c', 'store.c', 'text.c', 'value.c')
jinja_dep = declare_dependency(
  link_with: static_library('jinja', jinja_sources, dependencies: jinja_deps,
    override_options: ['optimization=1']),
  dependencies: jinja_deps)
