// The temporary files of saves. A writer locks its own, and a kill frees that lock, which is how a
// later save tells the abandoned ones.
#pragma once

#include <string>

#include "io/disk/descriptor.h"

namespace spool::detail {

/// A name that this process has not given out before.
std::string new_partial_name();

/// Keeps a new file from being removed while it is open. False if that came too late.
bool claim_partial(const Descriptor& file);

/// `folder` ends in a slash. What cannot be removed is left.
void remove_abandoned_partials(const std::string& folder);

}  // namespace spool::detail
