#pragma once

#include <string>
#include <string_view>

namespace spool::testing {

struct Reader {
  std::string_view format;
  /// Adds valid files to `folder`.
  void (*write_seeds)(const std::string& folder);
  /// Loads a file and uses what it held. A spool::Error is a refusal; any other failure is a fault.
  void (*read)(const std::string& path);
};

extern const Reader csv_reader;
extern const Reader image_reader;
extern const Reader events_reader;
extern const Reader onnx_reader;

/// Throws if there is no such format.
const Reader& reader_of(std::string_view format);

}  // namespace spool::testing
