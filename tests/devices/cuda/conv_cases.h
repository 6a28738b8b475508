#pragma once

#include <spool/conv.h>

namespace spool::testing {

struct ConvCase {
  Shape x;
  Shape filter;
  ConvOptions options;
};

/// One of each kind of geometry, with extents that differ.
inline std::vector<ConvCase> uneven_convolutions() {
  return {{{2, 9, 11, 5}, {3, 4, 5, 7}, {}},
          {{2, 9, 11, 5}, {3, 4, 5, 7}, {.strides = {2, 3}, .padding = {{0, 2}, {3, 1}}}},
          {{2, 9, 11, 5}, {3, 4, 5, 7}, {.dilations = {3, 2}, .padding = Padding::same}},
          {{2, 9, 11, 10}, {3, 4, 5, 14}, {.groups = 2}},
          {{2, 9, 11, 8}, {3, 4, 1, 16}, {.groups = 8}},
          {{2, 9, 11, 32}, {1, 3, 32, 48}, {}},
          {{2, 9, 11, 5}, {1, 3, 5, 7}, {.padding = {{2, 3}, {4, 5}}}},
          {{2, 9, 5}, {3, 5, 7}, {.strides = 2, .padding = 1, .layout = "NWC"}},
          {{1, 6, 8, 9, 5}, {2, 3, 4, 5, 7}, {.strides = {1, 2, 3}, .layout = "NDHWC"}}};
}

}  // namespace spool::testing
