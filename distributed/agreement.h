// Collectives that do not match hang or mix up their data, so ranks first compare what each is
// about to do.
#pragma once

#include <spool/tensor.h>

#include "distributed/job.h"

namespace spool::detail {

/// As "f32[2,3]" or "f32[2,3] on a GPU", since each rank has another GPU.
std::string describe_for_ranks(const TensorSpec& spec);

/// Waits for every rank, and throws on all of them unless their `call` and `items` are the same.
/// Returns the sum of their `weight`.
double agree(const Job& job, const char* call, const std::vector<std::string>& items = {},
             double weight = 0);

}  // namespace spool::detail
