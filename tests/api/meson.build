api_rig_needs = [support_dep, api_dep, gguf_bytes_dep]
api_rig_dep = declare_dependency(dependencies: api_rig_needs,
  link_with: static_library('api-rig', 'rig.c', dependencies: api_rig_needs))
unit_tests += [
  ['request', files('test_request.c'), api_rig_dep],
  ['schema', files('test_schema.c'), api_rig_dep],
  ['streaming', files('test_streaming.c'), api_rig_dep],
  ['response', files('test_response.c'), api_rig_dep],
]
