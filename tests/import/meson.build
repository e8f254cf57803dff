unit_tests += [['import', files('test_import.c'), import_dep]]
