// Attention a tile of weights at a time, after Dao et al., "FlashAttention" (2022). A tile has a
// row for each key and a lane for each query. So a softmax never crosses lanes, and keys and values
// are only ever the left side of a product, which is read in place. Part of attention.cpp.

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

/// One thread's memory, and the head and the block of queries that it is at.
template <class T>
class AttentionTiles {
 public:
  explicit AttentionTiles(const kernels::Attention& attention) : a_(attention) {
    const int64_t steps[] = {1, tile_queries, a_.row_steps[k], a_.row_steps[v], padded_size_};
    for (int64_t* offset = offsets_.data(); const int64_t step : steps) {
      for (int64_t i = 0; i < longest_; ++i) *offset++ = i * step;
    }
  }

  bool attend(int64_t head, int64_t block) {
    start_block(head, block);
    fetch_next_head({a_.qkv[q], a_.qkv[k], a_.qkv[v], a_.y});
    T* const totals = factors_;
    // Not -inf, from which a hidden score could not be subtracted.
    std::fill_n(largest_, tile_queries, std::numeric_limits<T>::lowest());
    std::fill_n(totals, tile_queries, T{0});
    for (product::Span keys; (keys = keys_from(keys.end())).count > 0;) {
      score(keys);
      for (int64_t i = 0; i < queries_.count; i += lanes) {
        const Vector<T> before = hn::LoadU(d, largest_ + i);
        Vector<T> peak = before;
        for (int64_t j = 0; j < keys.count; ++j) peak = hn::Max(peak, load(weights_, j, i));
        const Vector<T> shrinkage = math::exp(hn::Sub(before, peak));
        const Noise noise = query_noise(i);
        Vector<T> total = hn::Zero(d);
        for (int64_t j = 0; j < keys.count; ++j) {
          const Vector<T> weight = math::exp(hn::Sub(load(weights_, j, i), peak));
          total = hn::Add(total, weight);
          store(dropped(weight, noise, keys.first + j), weights_, j, i);
        }
        hn::StoreU(peak, d, largest_ + i);
        hn::StoreU(hn::MulAdd(hn::LoadU(d, totals + i), shrinkage, total), d, totals + i);
        if (keys.first > 0) scale_lanes(sums_, a_.value_size, i, shrinkage);
      }
      multiply(transposed(v, keys), a_.value_size, keys.count, weights_, sums_, keys.first > 0);
    }
    for (int64_t i = 0; i < queries_.count; i += lanes) {
      // The largest weight is 1, so a smaller total is that of a query that sees no key.
      const Vector<T> factor = hn::Div(all(1), larger(hn::LoadU(d, totals + i), all(1)));
      hn::StoreU(factor, d, totals + i);
      scale_lanes(sums_, a_.value_size, i, factor);
    }
    std::copy_n(largest_, queries_.count, statistics(0));
    std::copy_n(totals, queries_.count, statistics(1));
    return write_sums(a_.y, y);
  }

  /// `key_sums` has room for `key_sums_size`.
  bool differentiate(const kernels::AttentionGrad& grad, int64_t head, T* key_sums) {
    T* const dk = key_sums;
    T* const dv = key_sums + a_.keys * padded_size_;
    std::fill_n(key_sums, key_sums_size(), T{0});
    for (int64_t block = 0; block * tile_queries < a_.queries; ++block) {
      start_block(head, block);
      if (*std::min_element(statistics(1), statistics(1) + queries_.count) == 0) return false;
      fetch_next_head({a_.qkv[q], a_.qkv[k], a_.qkv[v], a_.y});
      pack_lanes(grad.dy, y, cotangents_);
      pack_lanes(a_.y, y, sums_);
      pack_lanes({statistics(0), a_.queries, 1}, 2, largest_);
      for (int64_t i = 0; i < queries_.count; i += lanes) {
        Vector<T> mean_slope = hn::Zero(d);
        for (int64_t c = 0; c < a_.value_size; ++c) {
          mean_slope = hn::MulAdd(load(cotangents_, c, i), load(sums_, c, i), mean_slope);
        }
        hn::StoreU(mean_slope, d, mean_slopes_ + i);
      }
      pack_rows(a_.qkv[q], q, query_rows_);
      pack_rows(grad.dy, y, cotangent_rows_);
      for (product::Span keys; (keys = keys_from(keys.end())).count > 0;) {
        score(keys);
        multiply(upright(v, keys), keys.count, a_.value_size, cotangents_, slopes_, false);
        weigh_slopes(keys);
        add_to_keys(weights_, keys, cotangent_rows_, a_.value_size, dv);
        add_to_keys(slopes_, keys, query_rows_, a_.key_size, dk);
        multiply(transposed(k, keys), a_.key_size, keys.count, slopes_, sums_, keys.first > 0);
      }
      fetch_next_head({grad.gradients[q], grad.gradients[k], grad.gradients[v], grad.dy});
      if (!write_sums(grad.gradients[q], q)) return false;
    }
    return write_rows(dk, grad.gradients[k], k, {0, a_.keys}) &&
           write_rows(dv, grad.gradients[v], v, {0, a_.keys});
  }

  int64_t key_sums_size() const { return 2 * a_.keys * padded_size_; }

 private:
  static constexpr Tag<T> d = {};
  static constexpr int64_t lanes = lane_count<T>;
  static constexpr hn::Rebind<int32_t, Tag<T>> words = {};
  using Noise = hn::Vec<decltype(words)>;
  /// A gradient is laid out as its array is.
  enum Array : uint8_t { q, k, v, y };
  struct Layout {
    int64_t rows;
    int64_t step;
    int64_t size;  ///< Of one head.
  };
  /// The steps whose multiples are listed for the products.
  enum Step : uint8_t { unit_step, tile_step, key_step, value_step, padded_step, step_count };

  static HWY_INLINE Vector<T> all(double value) { return hn::Set(d, static_cast<T>(value)); }
  static HWY_INLINE Vector<T> load(const T* tile, int64_t row, int64_t lane) {
    return hn::Load(d, tile + row * tile_queries + lane);
  }
  static HWY_INLINE void store(Vector<T> x, T* tile, int64_t row, int64_t lane) {
    hn::Store(x, d, tile + row * tile_queries + lane);
  }
  static HWY_INLINE void scale_lanes(T* tile, int64_t rows, int64_t lane, Vector<T> factor) {
    for (int64_t j = 0; j < rows; ++j) store(hn::Mul(load(tile, j, lane), factor), tile, j, lane);
  }

  const int64_t* multiples(int step) const { return offsets_.data() + step * longest_; }
  int64_t offset_of(Array array, int64_t head, int64_t row) const {
    const auto [rows, step, size] = layouts_[array];
    return (head / a_.heads * rows + row) * step + head % a_.heads * size;
  }
  const T* row_of(const void* data, Array array, int64_t row) const {
    return static_cast<const T*>(data) + offset_of(array, head_, row);
  }
  product::Gathered<T> upright(Array array, product::Span keys) const {
    return {row_of(a_.qkv[array], array, keys.first), multiples(array == k ? key_step : value_step),
            multiples(unit_step), true};
  }
  product::Gathered<T> transposed(Array array, product::Span keys) const {
    const product::Gathered<T> rows = upright(array, keys);
    return {rows.data, rows.columns, rows.rows};
  }
  T* statistics(int which) const {
    return static_cast<T*>(a_.statistics) + (2 * head_ + which) * a_.queries + queries_.first;
  }

  /// A head's rows are short and far apart, so the hardware does not foresee them.
  HWY_INLINE void fetch_next_head(const std::array<const void*, 4>& data) const {
    if (head_ + 1 == a_.batch * a_.heads) return;
    for (const Array array : {q, k, v, y}) {
      const auto [rows, step, size] = layouts_[array];
      const T* const first = static_cast<const T*>(data[array]) + offset_of(array, head_ + 1, 0);
      for (int64_t row = queries_.first; row < std::min(rows, queries_.end()); ++row) {
        for (int64_t i = 0; i < size; i += product::line_bytes / int64_t{sizeof(T)}) {
          __builtin_prefetch(first + row * step + i, 0, 2);
        }
      }
    }
  }

  /// Gives each query a lane.
  void pack_lanes(const product::Strided<T>& from, int64_t rows, T* to) const {
    products_.pack(from, rows, queries_.count, {to, tile_queries, tile_queries, 0});
  }
  void pack_lanes(const void* data, Array array, T* to) const {
    const auto [rows, step, size] = layouts_[array];
    pack_lanes({row_of(data, array, queries_.first), 1, step}, size, to);
  }
  /// Gives each query a row.
  void pack_rows(const product::Strided<T>& from, int64_t columns, T* to) const {
    products_.pack(from, queries_.count, columns, {to, padded_size_, padded_size_, 0});
  }
  void pack_rows(const void* data, Array array, T* to) const {
    const auto [rows, step, size] = layouts_[array];
    pack_rows({row_of(data, array, queries_.first), step, 1}, size, to);
  }

  /// For a right side and a result that have a lane for each query.
  void multiply(const product::Gathered<T>& left, int64_t rows, int64_t depth, const T* right,
                T* result, bool accumulate) const {
    const int64_t columns = product::round_up(queries_.count, lanes);
    products_.multiply({rows,
                        columns,
                        depth,
                        left,
                        {right, panel_, tile_queries, panel_},
                        result,
                        multiples(tile_step),
                        {.accumulate = accumulate}});
  }

  void add_to_keys(const T* tile, product::Span keys, const T* rows, int64_t size, T* sums) const {
    products_.multiply({keys.count,
                        size,
                        queries_.count,
                        {tile, multiples(tile_step), multiples(unit_step), true},
                        {rows, row_panel_, padded_size_, row_panel_},
                        sums + keys.first * padded_size_,
                        multiples(padded_step),
                        {.accumulate = true}});
  }

  void start_block(int64_t head, int64_t block) {
    sample_ = head / a_.heads;
    head_ = head;
    queries_ = product::part_of(a_.queries, tile_queries, block);
    pack_lanes(a_.qkv[q], q, scaled_queries_);
    for (int64_t i = 0; i < queries_.count; i += lanes) {
      scale_lanes(scaled_queries_, a_.key_size, i, all(a_.scale));
    }
  }

  product::Span keys_from(int64_t first) const {
    const int64_t end = a_.causal ? std::min(a_.keys, queries_.end()) : a_.keys;
    return {first, std::min(tile_keys, end - first)};
  }

  /// Leaves the scores in `weights_`.
  void score(product::Span keys) const {
    if (a_.bias) {
      const auto [per_sample, per_head, per_query] = a_.bias_steps;
      const T* const bias = static_cast<const T*>(a_.bias) + sample_ * per_sample +
                            head_ % a_.heads * per_head + queries_.first * per_query + keys.first;
      if (per_query != 0) pack_lanes({bias, 1, per_query}, keys.count, weights_);
      for (int64_t j = 0; per_query == 0 && j < keys.count; ++j) {
        for (int64_t i = 0; i < tile_queries; i += lanes) store(all(bias[j]), weights_, j, i);
      }
    }
    multiply(upright(k, keys), keys.count, a_.key_size, scaled_queries_, weights_, a_.bias);
    const int64_t lag = queries_.first - keys.first;
    for (int64_t i = 0; a_.causal && i < queries_.count; i += lanes) {
      for (int64_t j = std::max<int64_t>(lag + i + 1, 0); j < keys.count; ++j) {
        const auto is_earlier = hn::FirstN(d, std::min(j - lag - i, lanes));
        store(hn::IfThenElse(is_earlier, all(-HUGE_VAL), load(weights_, j, i)), weights_, j, i);
      }
    }
  }

  HWY_INLINE Noise query_noise(int64_t lane) const {
    if (!a_.query_noise) return hn::Zero(words);
    const int64_t first = head_ * a_.queries + queries_.first + lane;
    return load_first(words, a_.query_noise + first, std::min(lanes, queries_.count - lane));
  }

  HWY_INLINE Vector<T> dropped(Vector<T> x, Noise noise, int64_t key) const {
    if (!a_.query_noise) return x;
    const hn::RebindToSigned<Tag<T>> wide;
    const Noise mixed = hn::Mul(noise, hn::Set(words, a_.key_noise[sample_ * a_.keys + key]));
    hn::Vec<decltype(wide)> draw;
    if constexpr (std::is_same_v<T, float>) {
      draw = mixed;
    } else {
      draw = hn::PromoteTo(wide, mixed);
    }
    const auto is_dropped = hn::RebindMask(d, hn::Lt(draw, hn::Set(wide, a_.bound)));
    return hn::IfThenZeroElse(is_dropped, hn::Mul(x, all(a_.gain)));
  }

  /// Turns scores into weights after dropout, and the gradient of those into that of q k'.
  void weigh_slopes(product::Span keys) const {
    for (int64_t i = 0; i < queries_.count; i += lanes) {
      const Vector<T> largest = hn::LoadU(d, largest_ + i);
      const Vector<T> factor = hn::LoadU(d, factors_ + i);
      const Vector<T> mean_slope = hn::LoadU(d, mean_slopes_ + i);
      const Vector<T> scale = all(a_.scale);
      const Noise noise = query_noise(i);
      for (int64_t j = 0; j < keys.count; ++j) {
        const Vector<T> weight = hn::Mul(math::exp(hn::Sub(load(weights_, j, i), largest)), factor);
        const Vector<T> slope = dropped(load(slopes_, j, i), noise, keys.first + j);
        store(hn::Mul(hn::Mul(weight, scale), hn::Sub(slope, mean_slope)), slopes_, j, i);
        store(dropped(weight, noise, keys.first + j), weights_, j, i);
      }
    }
  }

  /// Returns whether they are finite.
  bool write_rows(const T* from, void* data, Array array, product::Span rows) const {
    const Layout layout = layouts_[array];
    T* to = static_cast<T*>(data) + offset_of(array, head_, rows.first);
    Vector<T> poison = hn::Zero(d);
    for (int64_t row = 0; row < rows.count; ++row) {
      for_each_vector<T>(layout.size, [&](int64_t i, auto part) SPOOL_SIMD_LAMBDA {
        const Vector<T> x = part.load(d, from + row * padded_size_ + i);
        poison = hn::Or(poison, hn::Mul(x, hn::Zero(d)));
        part.store(x, d, to + row * layout.step + i);
      });
    }
    return hn::AllFalse(d, hn::IsNaN(poison));
  }

  bool write_sums(void* data, Array array) const {
    pack_rows({sums_, 1, tile_queries}, layouts_[array].size, query_rows_);
    return write_rows(query_rows_, data, array, queries_);
  }

  const kernels::Attention a_;
  const Layout layouts_[4] = {{a_.queries, a_.row_steps[q], a_.key_size},
                              {a_.keys, a_.row_steps[k], a_.key_size},
                              {a_.keys, a_.row_steps[v], a_.value_size},
                              {a_.queries, a_.heads* a_.value_size, a_.value_size}};
  const product::TileKernels<T>& products_ = *product::tile_kernels<T>();
  const int64_t padded_size_ = product::round_up(std::max(a_.key_size, a_.value_size), lanes);
  const int64_t panel_ = products_.panel_width(tile_queries);
  const int64_t row_panel_ = products_.panel_width(padded_size_);
  const int64_t longest_ = std::max(tile_keys, padded_size_);
  const detail::Scratch<int64_t> offsets_{step_count * longest_};
  const detail::Scratch<T> memory_{(2 * tile_keys + 5 * padded_size_ + 3) * tile_queries};
  // These have a lane for each query.
  T* const weights_ = memory_.data();
  T* const slopes_ = weights_ + tile_keys * tile_queries;
  T* const scaled_queries_ = slopes_ + tile_keys * tile_queries;
  T* const cotangents_ = scaled_queries_ + padded_size_ * tile_queries;
  T* const sums_ = cotangents_ + padded_size_ * tile_queries;
  // And these a row.
  T* const query_rows_ = sums_ + padded_size_ * tile_queries;
  T* const cotangent_rows_ = query_rows_ + padded_size_ * tile_queries;
  /// The two statistics, and dy . y.
  T* const largest_ = cotangent_rows_ + padded_size_ * tile_queries;
  T* const factors_ = largest_ + tile_queries;
  T* const mean_slopes_ = factors_ + tile_queries;

  int64_t sample_ = 0;
  int64_t head_ = 0;  ///< Counted through all samples.
  product::Span queries_;
};

template <class T>
bool attend_blocks(const kernels::Attention& attention, int64_t begin, int64_t end) {
  AttentionTiles<T> tiles(attention);
  const int64_t blocks = kernels::divide_up(attention.queries, tile_queries);
  while (begin < end && tiles.attend(begin / blocks, begin % blocks)) ++begin;
  return begin == end;
}

template <class T>
bool differentiate_heads(const kernels::AttentionGrad& grad, int64_t begin, int64_t end) {
  AttentionTiles<T> tiles(grad.forward);
  const detail::Scratch<T> key_sums(tiles.key_sums_size());
  while (begin < end && tiles.differentiate(grad, begin, key_sums.data())) ++begin;
  return begin == end;
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
