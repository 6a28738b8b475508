#include "devices/cpu/gemm/blocking.h"

#include <spool/dtype.h>
#include <unistd.h>

#include <numeric>

#include "devices/cpu/bf16/cost.h"
#include "devices/cpu/bf16/instructions.h"

namespace spool::cpu::product {
namespace {

/// Lines that lie a multiple of 256 bytes apart crowd into a few of the cache's sets, and ones that
/// lie very far apart each need a page of their own.
constexpr bool is_awkward_step(int64_t bytes, int64_t lines) {
  constexpr int64_t remembered_pages = 64;
  return bytes % 256 == 0 || (bytes > 2048 && lines > remembered_pages);
}

bool is_far(int64_t rows, int64_t row_bytes) {
  return static_cast<double>(rows) * static_cast<double>(row_bytes) >
         static_cast<double>(machine_cache_bytes()) / 2;
}

/// Whether squares can read a rounded operand where it lies, and a copy would cost more.
template <class Left>
bool suits_squares(const Left& left, int64_t columns) {
  const Grid::Axis run = left.depth.inner();
  const auto [count, step] = left.rows.inner();
  if (run.step != 1 || run.extent % square_side != 0 || step < 1 || square_side * step > overhang) {
    return false;
  }
  const int64_t next = left.rows.is_line() ? 0 : left.rows.offset(count);
  const int64_t pitch = next > 0 && next % step == 0 ? next / step : count + square_side;
  return squares_waste(count, pitch) * static_cast<double>(divide_up(columns, square_side)) <= 1;
}

}  // namespace

int64_t machine_cache_bytes() {
  // Where the C library does not know the size, it gives 0.
  static const int64_t known = sysconf(_SC_LEVEL2_CACHE_SIZE);
  if (cache_bytes_for_test > 0) return cache_bytes_for_test;
  return known > 0 ? known : tile_kernels<float>()->cache_bytes;
}

void share_out(const std::array<PricedCut, 3>& cuts, int64_t count, double unit_work,
               int64_t least_work) {
  if (WorkingAlone::is_on()) return;
  while (true) {
    int64_t tasks = count;
    double work = unit_work;
    Cut* cheapest = nullptr;
    double longest = 0;
    for (const auto& [cut, price] : cuts) {
      tasks *= cut.parts();
      work *= static_cast<double>(cut.size);
      const double side = static_cast<double>(cut.size) / price;
      if (cut.can_shrink() && side > longest) {
        longest = side;
        cheapest = &cut;
      }
    }
    // The number of tasks and their length grow alike, as the root of all the work.
    const bool are_enough =
        tasks >= wanted_tasks && work <= static_cast<double>(least_task_work * tasks);
    if (!cheapest || are_enough || work < 2.0 * static_cast<double>(least_work)) return;
    cheapest->shrink();
  }
}

// A band of the left operand stays in a first-level cache of 32 KiB, and the right operand's block
// in about half of the second-level cache.
template <class T>
Blocking choose_blocking(const Contraction<T>& c, const TileKernels<T>& kernels) {
  constexpr int64_t bytes = sizeof(T);
  // Rows of the right operand this short are read in place. Few rows would not repay a copy.
  const int64_t near_bytes = c.rows() <= 64 ? 1024 : 512;
  const bool rounds = c.rounds();
  const bool in_squares = rounds && bf16_kernels()->takes_squares;
  // Operands are copied as they are rounded, the left once for each block of columns.
  const bool reads_words = c.left.is_rounded && (!in_squares || suits_squares(c.left, c.columns));
  const bool copies_words = rounds && !reads_words;
  const int64_t panel_width = in_squares
                                  ? std::min(round_up(c.columns, square_side), 2 * square_side)
                                  : kernels.panel_width(c.columns);
  const int64_t band = in_squares ? 2 * square_side : kernels.tile_rows(panel_width);
  // How many terms take the time of one in f32.
  const int64_t speed = in_squares ? 4 : rounds ? 2 : 1;

  const bool left_is_transposed = c.left.rows.inner().step == 1 && c.left.depth.inner().step > 1;
  // Tasks that pack the left operand have few rows, so the right one must be worth packing first.
  const bool is_tall = c.rows() >= 512;
  const bool packs_left =
      !rounds && left_is_transposed && c.columns > 6 * panel_width && is_tall &&
      is_awkward_step(c.left.depth.inner().step * bytes, c.depth()) &&
      (c.left.rows.is_line() || c.left.rows.inner().extent % kernels.lanes == 0);
  const bool copies_transposed = packs_left || (copies_words && left_is_transposed);
  const bool right_is_near = c.right.depth.inner().step * bytes <= near_bytes;
  const bool right_is_read_once = c.rows() <= band;
  const bool right_is_a_panel = c.right.depth.inner().step == panel_width;
  const bool right_in_place =
      !rounds && c.right.column_step == 1 && c.right.depth.is_line() &&
      c.columns % kernels.lanes == 0 &&
      (c.right.kept ? right_is_a_panel : right_is_near || right_is_read_once);

  int64_t most_depth = most_block_depth * 4 / bytes * (reads_words ? 2 : 1);
  // Each step of a transposed band takes a line of its own.
  if (left_is_transposed) most_depth = packs_left || rounds ? 256 : 128;
  // Few enough rows at a time for the prefetchers to follow each one.
  if (right_in_place && !right_is_near) most_depth = 16;

  int64_t most_rows = packs_left ? 192 : most_block_rows;
  // The right block's elements for each byte of cache. Wider ones pack the left operand less often.
  double right_share = (packs_left ? 9.0 : 6.0) / 16 / bytes;
  // Packing an operand again costs about three times as much as reading it again. That of a tall
  // product is packed only once.
  double row_price = right_in_place || is_tall ? 1 : 3;
  if (packs_left) row_price = 0.3;
  if (rounds) {
    // Few rows leave room in the cache for the next block, but two blocks round the right twice.
    if (copies_words) most_rows = left_is_transposed || c.rows() <= 192 ? 288 : 96;
    right_share = 0.5 / static_cast<double>(size_of(DType::bf16));
    row_price = is_tall && !left_is_transposed ? 0.3 : 1;
  }

  Cut chunk = {std::max<int64_t>(c.depth(), 1), rounds ? 2 * square_side : 16};
  Cut rows = {c.rows(), copies_transposed ? std::lcm(band, kernels.lanes) : band};
  Cut columns = {c.columns, panel_width};
  // A long sum into a small result is cut wherever the partial results add little to the traffic.
  if (c.depth() >= 16 * std::max(c.rows(), c.columns) && !WorkingAlone::is_on()) {
    const int64_t cheap_chunk = 32 * c.rows() * c.columns / (c.rows() + c.columns);
    chunk.limit(std::max({cheap_chunk, most_block_depth, c.depth() / 256}));
  }
  const auto cut_for = [&](int64_t cache_bytes) {
    const auto block_size = static_cast<int64_t>(right_share * static_cast<double>(cache_bytes));
    rows.limit(most_rows);
    columns.limit(block_size / std::min(most_depth, chunk.total));
    share_out({{{rows, row_price}, {columns, 1}, {chunk, 10}}}, c.count,
              1.0 / static_cast<double>(speed * kernels.lanes), 4 * least_task_work);
  };
  cut_for(kernels.cache_bytes);
  if (machine_cache_bytes() != kernels.cache_bytes) {
    chunk.unit = chunk.size;  // It stays, and with it the order of the sums.
    cut_for(machine_cache_bytes());
  }

  const bool packs_once = c.right.kept || rows.parts() > (rounds && !left_is_transposed ? 2 : 4);
  const RightAccess packing = packs_once ? RightAccess::packed_once : RightAccess::packed_by_task;
  const int64_t depth_unit = rounds ? 2 * square_side : column_run;
  const bool fetches_result = is_far(c.rows(), c.columns * bytes);
  return {.rows = rows.size,
          .columns = columns.size,
          .depth = even_part(chunk.size, divide_up(chunk.size, most_depth), depth_unit),
          .chunk = chunk.size,
          .row_blocks = rows.parts(),
          .column_blocks = columns.parts(),
          .chunks = chunk.parts(),
          .panel_width = panel_width,
          .band = band,
          .task_work = rows.size * chunk.size / speed * divide_up(columns.size, kernels.lanes),
          .right_access = right_in_place ? RightAccess::in_place : packing,
          .packs_left = packs_left,
          .copies_words = copies_words,
          .looks_ahead = fetches_result || is_far(std::max(c.rows(), c.columns), c.depth() * bytes),
          .fetches_result = fetches_result};
}

template Blocking choose_blocking(const Contraction<float>&, const TileKernels<float>&);
template Blocking choose_blocking(const Contraction<double>&, const TileKernels<double>&);

}  // namespace spool::cpu::product
