// A merge sort that keeps only the first `count` of each run. An entry is an element's key above
// its position, so no two are equal, and comparing entries is stable.
#include <algorithm>

#include "devices/kernels/divide_up.h"
#include "devices/kernels/index.h"
#include "devices/portable/portable.h"

namespace spool::portable {
namespace {

template <class T>
using SortKey = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
template <class T>
using SortEntry = std::conditional_t<sizeof(T) == 8, __uint128_t, uint64_t>;

/// An unsigned integer that sorts as `value` does.
template <class T>
SPOOL_HD SortKey<T> sort_key(T value) {
  using Key = SortKey<T>;
  constexpr Key sign = Key{1} << (8 * sizeof(Key) - 1);
  if constexpr (detail::is_short_float<T>) {
    return sort_key(detail::convert<float>(value));
  } else if constexpr (std::is_floating_point_v<T>) {
    if (value != value) return ~Key{0};  // NOLINT(misc-redundant-expression): a NaN
    const Key bits = detail::same_bits<Key>(value);
    const Key negative = Key{0} - bits / sign;
    return sign + (((bits & ~sign) ^ negative) - negative);
  } else {
    return static_cast<Key>(value) ^ sign;
  }
}

SPOOL_HD inline int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }

/// Each line as sorted runs, laid end to end. A run keeps the first entries of `span` elements.
template <class Entry>
struct SortedRuns {
  int64_t length;
  int64_t count;
  int64_t span;
  int64_t line_stride;
  Entry* entries;

  SPOOL_HD int64_t per_line() const { return (length + span - 1) / span; }
  SPOOL_HD int64_t spanned(int64_t run) const {
    return run * span < length ? lesser(span, length - run * span) : 0;
  }
  SPOOL_HD int64_t size(int64_t run) const { return lesser(count, spanned(run)); }
  SPOOL_HD Entry* start(int64_t line, int64_t run) const {
    return entries + line * line_stride + lesser(run * lesser(count, span), line_stride);
  }
};

/// Makes one run by insertion. Once it is full, most elements cost a single comparison.
template <class T>
struct InsertionBody {
  using Entry = SortEntry<T>;
  kernels::Argsort kernel;
  SortedRuns<Entry> runs;

  SPOOL_HD void operator()(int64_t index) const {
    const int64_t line = index / runs.per_line();
    const int64_t run = index % runs.per_line();
    const int64_t inner = kernel.extents.inner;
    const T* const x =
        static_cast<const T*>(kernel.x) + line / inner * runs.length * inner + line % inner;
    const SortKey<T> reversal = kernel.descending ? ~SortKey<T>{0} : 0;
    Entry* const kept = runs.start(line, run);
    const int64_t room = runs.size(run);
    const int64_t first = run * runs.span;
    const int64_t end = first + runs.spanned(run);
    // Rising values would all be moved in. A first pass over a sample sets a bar that few pass.
    const int64_t passes = end - first > 4 * room ? 1 + room / 8 : 1;
    Entry worst = 0;
    int64_t filled = 0;
    for (int64_t pass = 0; pass < passes; ++pass) {
      for (int64_t position = first + pass; position < end; position += passes) {
        const Entry entry = Entry{sort_key(x[position * inner]) ^ reversal} << 32 | position;
        if (entry > worst && filled == room) continue;
        filled += filled < room;
        int64_t place = filled - 1;
        for (; place > 0 && entry < kept[place - 1]; --place) kept[place] = kept[place - 1];
        kept[place] = entry;
        worst = kept[filled - 1];
      }
    }
  }
};

/// Writes one piece of the merge of two runs, so that a single long merge is parallel too.
template <class Entry>
struct MergeBody {
  static constexpr int64_t piece = 256;
  SortedRuns<Entry> from;
  SortedRuns<Entry> to;
  int64_t pieces;  ///< For each run.

  SPOOL_HD void operator()(int64_t index) const {
    const int64_t line = index / pieces / to.per_line();
    const int64_t run = index / pieces % to.per_line();
    const int64_t first = index % pieces * piece;
    const int64_t end = lesser(first + piece, to.size(run));
    if (first >= end) return;
    const Entry* const a = from.start(line, 2 * run);
    const Entry* const b = from.start(line, 2 * run + 1);
    const int64_t a_size = from.size(2 * run);
    const int64_t b_size = from.size(2 * run + 1);
    // Bisects for how many of the entries before this piece come from a.
    int64_t i = first - lesser(first, b_size);
    for (int64_t high = lesser(first, a_size); i < high;) {
      const int64_t middle = (i + high) / 2;
      if (a[middle] < b[first - middle - 1]) {
        i = middle + 1;
      } else {
        high = middle;
      }
    }
    int64_t j = first - i;
    Entry* const merged = to.start(line, run);
    while (i + j < end && i < a_size && j < b_size) {
      const bool takes_a = a[i] < b[j];
      merged[i + j] = takes_a ? a[i] : b[j];
      i += takes_a;
      j += !takes_a;
    }
    for (; i + j < end && i < a_size; ++i) merged[i + j] = a[i];
    for (; i + j < end; ++j) merged[i + j] = b[j];
  }
};

template <class Entry>
struct PositionsBody {
  kernels::Argsort kernel;
  SortedRuns<Entry> runs;

  SPOOL_HD void operator()(int64_t index) const {
    const int64_t inner = kernel.extents.inner;
    const int64_t row = index / inner;
    const Entry* const sorted = runs.start(row / kernel.count * inner + index % inner, 0);
    kernel.y[index] = static_cast<uint32_t>(sorted[row % kernel.count]);
  }
};

}  // namespace

void run(const Executor& executor, const kernels::Argsort& kernel) {
  const int64_t lines = kernel.extents.outer * kernel.extents.inner;
  const int64_t length = kernel.extents.length;
  const int64_t count = kernel.count;
  // Insertion moves up to `count` entries for each that it keeps, so it must drop most of a line.
  const bool inserts = count <= 16 || (count <= 128 && length >= 6 * count);
  const int64_t span = inserts ? 256 * count : 16;
  const int64_t stride = std::min(length, kernels::divide_up(length, span) * std::min(count, span));
  detail::visit_any(kernel.dtype, [&]<class T>(T) {
    using Entry = SortEntry<T>;
    const detail::Scratch<Entry> entries((length > span ? 2 : 1) * lines * stride,
                                         executor.memory());
    SortedRuns<Entry> runs{length, count, span, stride, entries.data()};
    executor.map(lines * runs.per_line(), InsertionBody<T>{kernel, runs}, 4 * runs.spanned(0));
    for (Entry* spare = entries.data() + lines * stride; runs.span < length;) {
      const SortedRuns<Entry> merged{length, count, 2 * runs.span, stride, spare};
      const int64_t pieces = kernels::divide_up(merged.size(0), MergeBody<Entry>::piece);
      executor.map(lines * merged.per_line() * pieces, MergeBody<Entry>{runs, merged, pieces},
                   4 * merged.size(0) / pieces);
      spare = runs.entries;
      runs = merged;
    }
    executor.map(lines * count, PositionsBody<Entry>{kernel, runs}, 4);
  });
}

}  // namespace spool::portable
