// How a group's rows are cut into blocks, and where each of its values lives.
#pragma once

#include <string>

#include "graph/blocks/groups.h"

namespace spool::graph {

struct BlockLayout {
  static constexpr int none = Outline::none;

  /// The memory of one value, or of several that overwrite one another.
  struct Buffer {
    enum Kind : uint8_t {
      scratch,  ///< One block of it for each thread.
      stored,   ///< All of it, for later steps.
      partial,  ///< A whole result for each block, to be merged.
    };
    Kind kind;
    int64_t bytes;       ///< Of the whole value.
    int64_t offset = 0;  ///< In a thread's scratch.
    int donor = none;    ///< An input among `places` that has no further use, and lends its memory.
  };
  struct Place {
    int buffer;  ///< None for an input from an earlier step, and for an empty output.
    bool has_rows;
    bool is_result = false;  ///< An output that later steps may read.
  };

  int64_t blocks() const { return (rows - least_rows) / block_rows + 1; }
  int64_t rows_of(int64_t block) const {
    return block + 1 < blocks() ? block_rows : rows - block * block_rows;
  }

  Group ops;
  std::string name;
  bool is_flat = false;  ///< Its rows are single elements.
  int64_t rows = 0;
  int64_t block_rows = 0;
  int64_t least_rows = 1;  ///< The last block takes in a rest that is shorter.
  int64_t scratch_bytes = 0;
  std::vector<Buffer> buffers;
  std::vector<Place> places;  ///< Of each op's inputs and then its outputs.
};

/// Null if the group would gain nothing from blocks. `last_group` is that of each value's last
/// reader.
std::unique_ptr<BlockLayout> lay_out(const Outline& outline, const Group& group, int index,
                                     const std::vector<int>& last_group);

}  // namespace spool::graph
