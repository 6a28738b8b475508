#include "devices/cpu/winograd/tiling.h"

#include "devices/cpu/gemm/blocking.h"

namespace spool::cpu::product {
namespace {

constexpr int64_t float_bytes = sizeof(float);
constexpr int64_t usual_block_tiles = 24;

/// Every further task transforms or fetches some operand once more, so blocks shrink only until
/// there are `wanted_tasks`. Larger problems have more of them anyway.
void share_sparingly(const std::array<PricedCut, 3>& cuts, int64_t groups, const Tiling& tiling,
                     int64_t least_work) {
  const double unit_work =
      static_cast<double>(tiling.points()) / static_cast<double>(tile_kernels<float>()->lanes);
  double all_work = unit_work * static_cast<double>(groups);
  for (const PricedCut& priced : cuts) all_work *= static_cast<double>(priced.cut.total);
  // It stops at twice the least work. A little more allows for blocks that do not divide evenly.
  const auto share = static_cast<int64_t>(0.55 * all_work / wanted_tasks);
  share_out(cuts, groups, unit_work, std::max(least_work, share));
}

WinogradBlocking gradient_blocking(const kernels::Conv& conv, const Tiling& tiling, int64_t inputs,
                                   int64_t outputs) {
  const TileKernels<float>& kernels = *tile_kernels<float>();
  Cut tiles = {tiling.tiles(), 1};
  Cut rows = {inputs, 16};
  Cut columns = {outputs, kernels.panel_width(outputs)};
  rows.limit(96);
  columns.limit(96);
  // Each chunk of tiles is transformed back and leaves a partial result, so it has a least size.
  constexpr int64_t partial_bytes = 5 << 20;
  const int64_t chunks =
      partial_bytes / (tiling.taps() * inputs * outputs * float_bytes * conv.groups) + 1;
  const int64_t least = usual_block_tiles * std::max<int64_t>(64 / tiling.points(), 1);
  const int64_t chunk = std::max(divide_up(tiles.total, chunks), least);
  if (inputs <= 64 && chunk <= most_summed_tiles) {
    // A thread transforms x once for neighbouring tasks, so these may be narrow.
    tiles.limit(chunk);
    columns.size = columns.unit = std::min(columns.unit, 2 * kernels.lanes);
  } else {
    tiles.limit(std::min<int64_t>(chunk, 512));
    share_sparingly({{{rows, 1}, {columns, 1}, {tiles, 0.6}}}, conv.groups, tiling,
                    8 * least_task_work);
  }
  return {.tiles = even_part(tiles.size, divide_up(tiles.size, most_summed_tiles)),
          .inputs = rows.size,
          .outputs = columns.size,
          .panel_width = columns.unit,
          .chunk = tiles.size};
}

}  // namespace

WinogradBlocking choose_winograd_blocking(const kernels::Conv& conv, const Tiling& tiling,
                                          int64_t inputs, int64_t outputs) {
  if (conv.pass == kernels::ConvPass::filter_grad) {
    return gradient_blocking(conv, tiling, inputs, outputs);
  }
  const TileKernels<float>& kernels = *tile_kernels<float>();
  // What is shared goes through memory, so it should be the smaller operand.
  const bool has_few_tiles = 2 * tiling.tiles() <= outputs;
  const bool shares_filter = conv.kept || !has_few_tiles;
  int64_t panel_width = kernels.panel_width(outputs);
  // Narrow panels give enough tasks without cutting the tiles, which reads the filter again.
  if (has_few_tiles) panel_width = std::min(panel_width, 2 * kernels.lanes);
  Cut tiles = {tiling.tiles(), kernels.tile_rows(panel_width)};
  Cut rows = {inputs, 16};
  Cut columns = {outputs, panel_width};
  if (shares_filter) {
    // The farther the filter comes from, the more tiles should use it. Tiles of few points need
    // more company to be worth a task.
    const int64_t filter_bytes = tiling.points() * inputs * outputs * float_bytes;
    const int64_t company = filter_bytes > (2 << 20) ? 56 : usual_block_tiles;
    tiles.limit(std::clamp<int64_t>(384 / tiling.points(), company, most_block_tiles));
    if (filter_bytes > kernels.cache_bytes) tiles.unit = tiles.size;
    rows.limit(most_summed_channels);
    columns.limit(512);
  } else {
    tiles.limit(most_block_tiles);
    rows.limit(std::min(kernels.cache_bytes / 256 / panel_width, most_summed_channels));
    columns.limit(panel_width);
  }
  Cut whole_depth = {inputs, inputs};
  share_sparingly({{{tiles, 0.3}, {columns, 1}, {whole_depth, 1}}}, conv.groups, tiling,
                  4 * least_task_work);
  return {.tiles = even_part(tiles.total, tiles.parts()),
          .inputs = rows.size,
          .outputs = columns.size,
          .panel_width = panel_width,
          .shares_filter = shares_filter,
          .shares_images = !shares_filter || (columns.parts() > 1 && tiles.total < outputs)};
}

}  // namespace spool::cpu::product
