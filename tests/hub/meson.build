unit_tests += [['hub', files('test_hub.c'), hub_dep]]
