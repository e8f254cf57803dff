unit_tests += [['rows', files('test_rows.c'), [engine_dep, cpu_dep, gguf_bytes_dep]]]
