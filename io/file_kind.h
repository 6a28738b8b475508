// Tells formats apart by their first bytes, so that a wrong file is named for what it is.
#pragma once

#include <string_view>

#include "io/disk/input.h"

namespace spool::detail {

inline constexpr std::string_view npy_magic = "\x93NUMPY";
inline constexpr std::string_view gzip_magic = "\x1f\x8b";

// Each looks at no more than a file's first nine bytes.
bool starts_like_safetensors(std::string_view head);
SPOOL_API bool starts_like_zip(std::string_view head);
bool starts_like_idx(std::string_view head);

/// Whether a zip archive's member of this name, or a header that holds it, gives PyTorch away.
bool names_pytorch_pickle(std::string_view text);

[[noreturn]] void refuse_pytorch_pickle(std::string_view path);

/// Throws that `input` is not `expected`, such as "an npy file", and says what it is if that shows.
[[noreturn]] SPOOL_API void refuse_other_format(Input& input, std::string_view expected);

}  // namespace spool::detail
