api_rig_dep = declare_dependency(sources: files('rig.c'), dependencies: [api_dep, gguf_bytes_dep])
unit_tests += [
  ['request', files('test_request.c'), api_rig_dep],
  ['response', files('test_response.c'), api_rig_dep],
]
