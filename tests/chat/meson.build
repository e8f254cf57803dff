unit_tests += [
  ['chat-reply', files('test_reply.c'), chat_dep],
]
