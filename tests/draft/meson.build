unit_tests += [['draft', files('test_draft.c'), draft_dep]]
