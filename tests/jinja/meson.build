executable('render-templates', 'render.c', dependencies: jinja_dep)
