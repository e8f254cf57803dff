unit_tests += [['page', files('test_page.c'), page_dep]]
executable('sample-page', 'sample.c', dependencies: page_dep)
