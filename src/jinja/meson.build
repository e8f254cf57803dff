jinja_deps = [base_dep, dependency('jansson'), dependency('libutf8proc')]
jinja_dep = declare_dependency(dependencies: jinja_deps)
