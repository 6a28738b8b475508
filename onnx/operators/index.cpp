// Operators that read or write by indices, which in ONNX may be negative.
#include "onnx/operators/operator.h"

namespace spool::importing {
namespace {

Tensor wrapped(const Tensor& indices, int64_t size) {
  const Tensor wide = cast(indices, DType::i64);
  return where(wide < 0, wide + size, wide);
}

/// Refuses one that is out of range, which in an offset could pass for another axis's.
Tensor checked_places(const Tensor& indices, int64_t size) {
  return take(count_to(size, indices.device()), wrapped(indices, size));
}

/// `values`, shaped to broadcast along `axis` of a tensor of `rank`.
Tensor along(const Tensor& values, int axis, int rank) {
  Ints dims = std::vector(rank - axis, 1);
  dims[0] = values.numel();
  return reshape(values, dims);
}

Value gather(Call& call) {
  Value& x = call[0];
  const int axis = resolve(call.integer("axis", 0), x.rank());
  const int64_t size = x.dim(axis);
  const int index_rank = call.unmoved(1).rank();
  if (index_rank > 1) x.plain();
  const int64_t place = x.places()[axis];
  const std::optional<double> only = call.number(1);
  if (only && index_rank == 0 && *only >= static_cast<double>(-size) &&
      *only < static_cast<double>(size)) {
    // A slice shares memory, and an export keeps "the last one" for a batch of any size.
    Ints starts = std::vector(x.rank(), 0);
    Ints stops = x.stored.shape();
    starts[place] = static_cast<int64_t>(*only);
    if (starts[place] != -1) stops[place] = starts[place] + 1;
    return {squeeze(slice(x.stored, starts, stops), place), detail::without_axes(x.order, axis)};
  }
  const Tensor taken = take(x.stored, wrapped(call.plain(1), size), place);
  if (index_rank > 1) return taken;
  return {taken, index_rank == 1 ? x.order : detail::without_axes(x.order, axis)};
}

/// The offset in input 0 of each element that input 1 picks along the axis.
Tensor element_offsets(Call& call) {
  const Ints dims = call[0].dims();
  const Tensor indices = call.plain(1);
  const int axis = resolve(call.integer("axis", 0), dims.size());
  if (indices.rank() != dims.size())
    refuse("indices {} must have the rank of shape {}", indices.shape(), dims);
  Tensor offsets = zeros_like(cast(indices, DType::i64));
  for (int i = 0; i < dims.size(); ++i) {
    if (i != axis && indices.dim(i) > dims[i])
      refuse("indices {} reach beyond shape {}", indices.shape(), dims);
    offsets = offsets * dims[i] +
              (i == axis ? checked_places(indices, dims[i])
                         : along(count_to(indices.dim(i), call.device()), i, dims.size()));
  }
  return offsets;
}

/// Input 0 as rows, and the row that each tuple of input 1 picks.
struct PickedRows {
  explicit PickedRows(Call& call) {
    const Ints dims = call[0].dims();
    const Tensor indices = call.plain(1);
    const int batch = resolve(call.integer("batch_dims", 0), indices.rank());
    const int64_t named = batch + indices.dim(-1);
    if (named > dims.size()) refuse("indices {} are too long for shape {}", indices.shape(), dims);
    const Shape tuples = std::span(indices.shape().begin(), indices.rank() - 1);
    offsets = zeros(tuples, {.dtype = DType::i64, .device = call.device()});
    Ints row_dims = 1;
    for (int axis = 0; axis < named; ++axis) {
      const Tensor places =
          axis < batch ? along(count_to(dims[axis], call.device()), axis, tuples.rank())
                       : checked_places(take(indices, filled_like(offsets, {}, axis - batch), -1),
                                        dims[axis]);
      offsets = offsets * dims[axis] + places;
      row_dims[0] *= dims[axis];
    }
    for (int64_t axis = named; axis < dims.size(); ++axis) row_dims.push_back(dims[axis]);
    rows = reshape(call.plain(0), row_dims);
  }

  Tensor rows;
  Tensor offsets;
};

/// Without a reduction, the last update of a row wins.
Value scatter_rows(Call& call, const Tensor& rows, const Tensor& offsets) {
  const Tensor places = flatten(offsets);
  Ints dims = rows.shape();
  dims[0] = places.numel();
  const Tensor updates = reshape(call.plain(2), dims);
  if (call.text("reduction", "none") == "add" || places.numel() == 0)
    return reshape(scatter_add(rows, places, updates), call[0].dims());
  const auto [sorted, order] = sort(places);
  const Tensor is_last = not_equal(sorted, pad(slice(sorted, 1, dims[0]), {{0, 1}}, -1));
  const Tensor winners =
      scatter_add(filled_like(places, rows.dim(0), -1), sorted, where(is_last, order + 1, 0));
  return reshape(where(along(winners >= 0, 0, rows.rank()), take(updates, relu(winners)), rows),
                 call[0].dims());
}

Value one_hot_node(Call& call) {
  const auto depth = static_cast<int64_t>(std::clamp(call.real("depth", 0, 1), 0.0, 0x1p53));
  const Tensor labels = unsqueeze(wrapped(call.plain(0), depth), -1);
  const std::vector<Tensor> values = split(flatten(call.plain(2)), 2);
  const int rank = labels.rank();
  return {
      where(equal(labels, count_to(depth, call.device())), values[1], values[0]),
      detail::with_axis_at(plain_order(rank), resolve(call.integer("axis", -1), rank), rank - 1)};
}

Value top_k_node(Call& call) {
  const Value& x = call[0];
  const auto [values, indices] = top_k(x.stored, call.integer("k", 0, 1),
                                       x.places()[resolve(call.integer("axis", -1), x.rank())],
                                       {.largest = call.integer("largest", 1) != 0});
  call.give(1, {indices, x.order});
  return {values, x.order};
}

Value non_zero(Call& call) {
  const Ints dims = call[0].dims();
  const std::vector<bool> flags = cast(call.plain(0), DType::boolean).to_vector<bool>();
  std::vector<int64_t> places;
  int64_t stride = std::ssize(flags);
  for (const int64_t dim : dims) {
    stride /= std::max<int64_t>(dim, 1);
    for (int64_t i = 0; i < std::ssize(flags); ++i) {
      if (flags[i]) places.push_back(i / stride % dim);
    }
  }
  return to(tensor(places, {dims.size(), std::ranges::count(flags, true)}), call.device());
}

/// For logarithms of probabilities [N, C, ...].
Value likelihood_loss(Call& call, const Tensor& logs) {
  const Tensor labels = cast(call.plain(1), DType::i64);
  const Tensor counts = not_equal(labels, call.integer("ignore_index", INT64_MIN));
  const Tensor classes = where(counts, labels, 0);
  const Tensor weights =
      call.has(2) ? where(counts, take(call.plain(2), classes), 0) : cast(counts, logs.dtype());
  const Tensor picked = squeeze(take_along_axis(logs, unsqueeze(classes, 1), 1), 1);
  const Tensor losses = where(counts, -picked * weights, 0);
  const std::string_view reduction = call.text("reduction", "mean");
  if (reduction == "none") return losses;
  return reduction == "sum" ? sum(losses) : sum(losses) / sum(weights);
}

Value softmax_loss(Call& call) {
  const Tensor logs = log_softmax(call.plain(0), 1);
  call.give(1, logs);
  return likelihood_loss(call, logs);
}

}  // namespace

Operators indexing_operators() {
  constexpr std::string_view loss = "ignore_index reduction=none|sum|mean";
  return {
      {"Gather", "AI", "axis", gather},
      {"GatherElements", "AI", "axis",
       [](Call& call) { return Value(take(flatten(call.plain(0)), element_offsets(call))); }},
      {"GatherND", "AI", "batch_dims",
       [](Call& call) {
         const PickedRows picked(call);
         return Value(take(picked.rows, picked.offsets));
       }},
      {"NegativeLogLikelihoodLoss", "DIi", loss,
       [](Call& call) { return likelihood_loss(call, call.plain(0)); }},
      {"NonZero", "I", "", non_zero},
      {"OneHot", "ISI", "axis", one_hot_node},
      {"ScatterElements", "DID", "axis reduction=none|add",
       [](Call& call) {
         return scatter_rows(call, flatten(call.plain(0)), element_offsets(call));
       }},
      {"ScatterND", "DID", "reduction=none|add",
       [](Call& call) {
         const PickedRows picked(call);
         return scatter_rows(call, picked.rows, picked.offsets);
       }},
      {"SoftmaxCrossEntropyLoss", "DIi", loss, softmax_loss, 2},
      {"TopK", "Ds", "axis k largest sorted", top_k_node, 2},
  };
}

}  // namespace spool::importing
