#include "devices/cpu/element/element_routines.h"
#include "devices/cpu/element/tiles.h"
#include "devices/cpu/tuned.h"
#include "devices/cpu/upcoming.h"

namespace spool::cpu {
namespace {

/// Null without SIMD, and for f16 and bf16. A bool is a byte of 0 or 1.
const NumberRoutines* number_routines(DType dtype) {
  const ElementRoutines* routines = element_routines(DType::f32);
  if (dtype == DType::boolean) dtype = DType::u8;
  return routines && detail::is_number(dtype) ? routines->of_number(dtype) : nullptr;
}

kernels::Path run_map(ElementRoutines::Map routine, int64_t cost, const kernels::Cast& map) {
  if (!routine) return kernels::declined;
  if (Upcoming* upcoming = Upcoming::of_this_thread(); upcoming && cost > 1) {
    // A function that is slow to compute leaves the bus idle.
    constexpr int64_t piece = 256;
    for (int64_t begin = 0; begin < map.count; begin += piece) {
      const Upcoming::Bytes ahead = upcoming->take(6 * piece);
      for (int64_t line = 0; line < std::ssize(ahead); line += cache_line)
        __builtin_prefetch(&ahead[line], 0, 2);
      routine(advanced(map.x, begin, map.from), advanced(map.y, begin, map.to),
              std::min(piece, map.count - begin), false);
    }
    return "simd";
  }
  const bool stream =
      map.x != map.y && outgrows_cache(map.count * (size_of(map.from) + size_of(map.to)));
  parallel_elements(map.count, cost, stream, [&](int64_t begin, int64_t end) {
    routine(advanced(map.x, begin, map.from), advanced(map.y, begin, map.to), end - begin, stream);
  });
  return "simd";
}

/// Whether the walk is worth a tuned kernel, and has rows that one can load.
template <int operands>
bool has_plain_rows(const kernels::Walk<operands>& walk) {
  return walk.count() >= fewest_tuned_elements &&
         std::ranges::all_of(walk.strides[walk.rank - 1],
                             [](int64_t stride) { return stride == 0 || stride == 1; });
}

template <int operands>
TileOutput contiguous_output(const WalkTile<operands>& tile, void* y, DType dtype, bool stream) {
  return {advanced(y, tile.index, dtype), tile.rows, tile.count, tile.count, stream};
}

/// A result that overwrites an operand has just been read into the cache.
bool streams_result(int64_t bytes, const void* a, const void* b, const void* y) {
  return y != a && y != b && outgrows_cache(2 * bytes);
}

/// Runs a tile of thin rows as a few long ones, by first spelling out what it broadcasts.
void zip_thin_tile(const NumberRoutines& routines, ElementRoutines::Zip zip,
                   const kernels::Binary& binary, const WalkTile<2>& tile, DType result) {
  constexpr int64_t most_rows = 256;
  std::array<std::array<double, most_rows * thin_side>, 2> spelled;
  for (int64_t row = 0; row < tile.rows; row += most_rows) {
    const int64_t rows = std::min(most_rows, tile.rows - row);
    const auto flattened = [&](int operand, const void* data) {
      TileInput input = tile.input(operand, data, binary.dtype);
      input.data = advanced(input.data, row * input.row_stride, binary.dtype);
      if (input.row_stride == input.stride * tile.count) return input;
      if (row == 0 || input.row_stride != 0) {
        routines.copy_thin(input, {spelled[operand].data(), rows, tile.count, tile.count, false});
      }
      return TileInput{spelled[operand].data(), 1, 0};
    };
    void* y = advanced(binary.y, tile.index + row * tile.count, result);
    zip(flattened(0, binary.a), flattened(1, binary.b), {y, 1, rows * tile.count, 0, false},
        binary.slope);
  }
}

}  // namespace

kernels::Path run_tuned(const kernels::Cast& cast) {
  if (cast.count < fewest_tuned_elements) return kernels::declined;
  const ElementRoutines* routines = element_routines(DType::f32);
  return routines ? run_map(routines->cast(cast.from, cast.to), 1, cast) : kernels::declined;
}

kernels::Path run_tuned(const kernels::Unary& unary) {
  if (unary.count < fewest_tuned_elements) return kernels::declined;
  const NumberRoutines* routines = number_routines(unary.dtype);
  if (!routines) return kernels::declined;
  // What takes integers too is an instruction or two.
  const int64_t cost = traits_of(unary.fn).takes == kernels::Takes::floats ? 3 : 1;
  return run_map(
      routines->unary(unary.fn), cost,
      {unary.dtype, traits_of(unary.fn).result(unary.dtype), unary.count, unary.x, unary.y});
}

kernels::Path run_tuned(const kernels::Binary& binary) {
  if (!has_plain_rows(binary.walk)) return kernels::declined;
  const DType dtype = binary.dtype;
  const NumberRoutines* routines = number_routines(dtype);
  const auto routine = routines ? routines->binary(binary.fn) : nullptr;
  if (!routine) return kernels::declined;

  const DType result = traits_of(binary.fn).result(dtype);
  const bool stream =
      streams_result(binary.walk.count() * size_of(result), binary.a, binary.b, binary.y);
  parallel_tiles(binary.walk, 1, stream, [&](const WalkTile<2>& tile) {
    if (tile.count <= thin_side) return zip_thin_tile(*routines, routine, binary, tile, result);
    routine(tile.input(0, binary.a, dtype), tile.input(1, binary.b, dtype),
            contiguous_output(tile, binary.y, result, stream), binary.slope);
  });
  return "simd";
}

kernels::Path run_tuned(const kernels::Select& select) {
  if (!has_plain_rows(select.walk)) return kernels::declined;
  const DType dtype = select.dtype;
  const NumberRoutines* routines = number_routines(dtype);
  if (!routines) return kernels::declined;

  const bool stream =
      streams_result(select.walk.count() * size_of(dtype), select.a, select.b, select.y);
  parallel_tiles(select.walk, 1, stream, [&](const WalkTile<3>& tile) {
    routines->select(tile.input(0, select.condition, DType::boolean),
                     tile.input(1, select.a, dtype), tile.input(2, select.b, dtype),
                     contiguous_output(tile, select.y, dtype, stream));
  });
  return "simd";
}

kernels::Path run_tuned(const kernels::Random& random) {
  const bool is_mask = random.distribution == kernels::Distribution::bernoulli;
  const ElementRoutines* routines = element_routines(random.dtype);
  if (!is_mask || !routines || !routines->bernoulli) return kernels::declined;
  parallel_elements(random.count, 4, false,
                    [&](int64_t begin, int64_t end) { routines->bernoulli(random, begin, end); });
  return "simd";
}

kernels::Path run_tuned(const kernels::Update& update) {
  const ElementRoutines* routines = element_routines(update.dtype);
  if (!routines) return kernels::declined;
  int64_t total = 0;
  for (const kernels::UpdateItem& item : update.items) total += item.count;
  // A thread takes the same fraction of every parameter. Products share out a weight's rows in that
  // way too, so the weight and its gradient stay in one core's cache from step to step.
  constexpr int64_t unit = 256;
  const int64_t slices = std::min<int64_t>(kernels::divide_up(total, grain_for(4)), 256);
  parallel_for(slices, 1, [&](int64_t first, int64_t last) {
    for (const kernels::UpdateItem& item : update.items) {
      const auto edge = [&](int64_t slice) {
        return std::min(kernels::divide_up(item.count, unit) * slice / slices * unit, item.count);
      };
      if (edge(first) < edge(last)) routines->update(update, item, edge(first), edge(last));
    }
  });
  return "simd";
}

}  // namespace spool::cpu
