# It takes a model, so tests/e2e/test_library.py runs it.
executable('check-library', 'check_library.c', include_directories: includes,
  link_with: libpenstock, dependencies: cmocka)
