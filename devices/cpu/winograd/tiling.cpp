#include "devices/cpu/winograd/tiling.h"

#include "devices/cpu/gemm/blocking.h"

namespace spool::cpu::product {

WinogradBlocking choose_winograd_blocking(const kernels::Conv& conv, const Tiling& tiling,
                                          int64_t inputs, int64_t outputs) {
  const TileKernels<float>& kernels = *tile_kernels<float>();
  const bool is_gradient = conv.pass == kernels::ConvPass::filter_grad;
  // What is shared goes through memory, so it should be the smaller operand.
  const bool shares_filter = !is_gradient && 2 * tiling.tiles() > outputs;
  int64_t panel_width = kernels.panel_width(outputs);
  // Narrow panels give enough tasks without cutting the tiles, which transforms the filter again.
  if (!is_gradient && !shares_filter) panel_width = std::min(panel_width, 2 * kernels.lanes);
  const double unit_work = static_cast<double>(tiling.points()) / kernels.lanes;
  Cut tiles = {tiling.tiles(), kernels.tile_rows(panel_width)};
  Cut rows = {inputs, 16};
  Cut columns = {outputs, panel_width};

  if (is_gradient) {
    rows.limit(96);
    columns.limit(96);
    // Every further task transforms some operand once more, so they stay larger than usual.
    share_out({{{rows, 1}, {columns, 1}, {tiles, 0.6}}}, conv.groups, unit_work,
              8 * least_task_work);
    // Wide blocks leave room in the cache for fewer tiles.
    const int64_t most_tiles = most_summed_tiles / (rows.size + columns.size > 128 ? 2 : 1);
    return {.tiles = even_part(tiles.size, divide_up(tiles.size, most_tiles)),
            .inputs = rows.size,
            .outputs = columns.size,
            .panel_width = panel_width,
            .chunk = tiles.size};
  }
  if (shares_filter) {
    // Tiles of few points need more company to be worth a task.
    tiles.limit(std::clamp<int64_t>(384 / tiling.points(), 24, most_block_tiles));
    rows.limit(most_summed_channels);
    columns.limit(512);
  } else {
    tiles.limit(most_block_tiles);
    rows.limit(std::min(kernels.cache_bytes / 128 / panel_width, most_summed_channels));
    columns.limit(panel_width);
  }
  Cut whole_depth = {inputs, inputs};
  share_out({{{tiles, 0.3}, {columns, 1}, {whole_depth, 1}}}, conv.groups, unit_work,
            4 * least_task_work);
  return {.tiles = tiles.size,
          .inputs = rows.size,
          .outputs = columns.size,
          .panel_width = panel_width,
          .shares_filter = shares_filter};
}

}  // namespace spool::cpu::product
