unit_tests += [
  ['chat-reply', files('test_reply.c'), chat_dep],
  ['chat-format', files('test_format.c'), [chat_dep, import_dep, gguf_bytes_dep]],
]
