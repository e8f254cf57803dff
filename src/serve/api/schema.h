/* JSON Schema, as far as docs/guide/requests.md lists it. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* PS_BAD_INPUT names a keyword that would not be checked, or that has a value of the wrong kind. */
ps_status ps_schema_check(const json_t *schema, ps_error *err);

/* For a schema that has passed. PS_BAD_INPUT says where the value breaks it, and which keyword. */
ps_status ps_schema_validate(const json_t *schema, const json_t *value, ps_error *err);
