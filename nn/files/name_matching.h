// Which of a file's tensors goes to which of a store's entries.
#pragma once

#include <spool/store.h>

namespace spool::detail {

using EntriesByName = std::map<std::string, ParameterStore::Entry>;

struct MatchedNames {
  EntriesByName entries;
  TensorMap tensors;  ///< Under the store's names.
};

/// What `options` picks on each side. `unwraps` drops what PyTorch's wrappers add to names.
MatchedNames match_names(std::string_view subject, const TensorMap& given,
                         const ParameterStore& store, const LoadOptions& options, bool unwraps);

}  // namespace spool::detail
