// TensorBoard's files: records with checksums, each of which holds an Event in protobuf.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/function_ref.h"

namespace spool::detail {

struct ScalarEvent {
  std::string name;
  int64_t step = 0;
  float value = 0;
  double wall_time = 0;  ///< Seconds since 1970.
};

/// `message` with its length and their checksums.
std::string framed_record(const std::string& message);

/// How a file begins. It tells a reader to forget what earlier files of its folder held.
std::string event_file_header(double wall_time);
std::string event_record(const ScalarEvent& event);

/// Visits the scalars up to the first record that is cut short or damaged. Returns false if there
/// is such a record.
bool read_events(std::string_view file, FunctionRef<void(const ScalarEvent&)> visit);

}  // namespace spool::detail
