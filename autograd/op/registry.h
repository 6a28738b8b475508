// Users' ops have a name space of their own, so a new built-in op cannot take a name from them.
// Built-in ops need no registering. Their families list them, for `registered_ops`.
#pragma once

#include "autograd/op/attributes.h"

namespace spool::detail {

/// Throws unless the op is built in or its user has registered it.
void require_registered(OpType& type);

std::vector<std::string> user_op_names();

using OpTypes = std::vector<const OpType*>;

template <class... Ops>
OpTypes op_types() {
  return {&op_type<Ops>...};
}

OpTypes primitive_ops();
OpTypes custom_rule_ops();
OpTypes fingerprint_ops();

}  // namespace spool::detail
