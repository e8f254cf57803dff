options_test = executable('test-options', 'test_options.c', dependencies: [support_dep, cli_dep])
test('options', options_test, args: files('llama_cpp.txt'), env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'})
