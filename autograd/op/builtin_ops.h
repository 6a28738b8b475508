#pragma once

#include "autograd/op/attributes.h"

namespace spool::detail {

using OpTypes = std::vector<OpType*>;

template <class... Ops>
OpTypes op_types() {
  return {&op_type<Ops>...};
}

/// Every op that ships with Spool, listed by hand because static archives drop objects that only
/// register themselves. Defined in ops/, the one module that knows them all.
OpTypes builtin_ops();

OpTypes primitive_ops();
OpTypes custom_rule_ops();

}  // namespace spool::detail
