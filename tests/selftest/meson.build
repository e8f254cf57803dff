unit_tests += [['verdict', files('test_verdict.c'), [selftest_dep, draft_dep]]]
