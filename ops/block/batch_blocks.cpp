// batch_to_space and space_to_batch: the same strided copies, run one way or the other.
#include <spool/shape_inference.h>

#include <algorithm>

#include "devices/kernels/copy.h"
#include "ops/arrange/strided.h"
#include "ops/shared/families.h"
#include "ops/shared/partial_dims.h"

namespace spool {
namespace detail {

template <>
struct FieldsOf<Margin> {
  SPOOL_ATTRIBUTES(before, after);
};

namespace {

/// The two tensors of a block op, and how they correspond.
struct BlockPairing {
  Shape batched;
  Shape spatial;
  Ints block;
  Margins margins;  ///< What the spatial tensor lacks of whole blocks.
  SPOOL_ATTRIBUTES(batched, spatial, block, margins);
};

/// Copies the elements that both tensors of a pairing have. That is one box of the index space
/// (image, block, position in the block, ...), and so one launch, unless a margin cuts a block.
class BlockCopier {
 public:
  BlockCopier(const BlockPairing& pairing, bool to_space, Forward& call)
      : pairing_(pairing),
        to_space_(to_space),
        call_(call),
        batched_strides_(row_major_strides(pairing.batched)),
        spatial_strides_(row_major_strides(pairing.spatial)) {}

  void run() {
    const int last = pairing_.block.size();
    extents_[0] = {pairing_.spatial[0], batched_strides_[0], spatial_strides_[0]};
    extents_[1] = {spatial_strides_[last], 1, 1};
    split_axis(last, pairing_.spatial[0] * batched_strides_[0], 0, 0);
  }

 private:
  struct Extent {
    int64_t count = 1;
    int64_t batched_stride = 0;
    int64_t spatial_stride = 0;
  };
  using Extents = std::array<Extent, 2 * max_rank>;

  /// Splits an axis into a part of a block, whole blocks and another part, then the axis before it.
  /// `phase_stride` is the batched tensor's step between positions in a block.
  void split_axis(int axis, int64_t phase_stride, int64_t batched_offset, int64_t spatial_offset) {
    if (axis == 0) {
      copy_box(batched_offset, spatial_offset);
      return;
    }
    const int64_t block = pairing_.block[axis - 1];
    const int64_t length = pairing_.spatial[axis];
    const int64_t step = spatial_strides_[axis];
    for (int64_t done = 0; done < length;) {
      const int64_t position = done + pairing_.margins[axis - 1].before;
      const int64_t phase = position % block;
      const int64_t phases = std::min(block - phase, length - done);
      const int64_t blocks = phases == block ? (length - done) / block : 1;
      extents_[2 * axis] = {blocks, batched_strides_[axis], phases * step};
      extents_[2 * axis + 1] = {phases, phase_stride, step};
      split_axis(axis - 1, phase_stride * block,
                 batched_offset + position / block * batched_strides_[axis] + phase * phase_stride,
                 spatial_offset + done * step);
      done += blocks * phases;
    }
  }

  void copy_box(int64_t batched_offset, int64_t spatial_offset) {
    Extents sorted = extents_;
    const auto end = std::remove_if(sorted.begin(), sorted.end(),
                                    [](const Extent& extent) { return extent.count == 1; });
    // The output is written in order.
    std::sort(sorted.begin(), end, [&](const Extent& a, const Extent& b) {
      return to_space_ ? a.spatial_stride > b.spatial_stride : a.batched_stride > b.batched_stride;
    });
    launch({sorted.begin(), end}, batched_offset, spatial_offset);
  }

  void launch(std::span<const Extent> box, int64_t batched_offset, int64_t spatial_offset) {
    if (box.size() > max_rank) {
      for (int64_t i = 0; i < box[0].count; ++i) {
        launch(box.subspan(1), batched_offset + i * box[0].batched_stride,
               spatial_offset + i * box[0].spatial_stride);
      }
      return;
    }
    const DType dtype = call_.input(0).dtype();
    const auto [from, to] = source_first(batched_offset, spatial_offset);
    kernels::Copy copy{dtype,
                       {},
                       static_cast<const char*>(data_of(call_.input(0))) + from * size_of(dtype),
                       static_cast<char*>(call_.output_data()) + to * size_of(dtype)};
    for (const Extent& extent : box) {
      copy.walk.append(extent.count, source_first(extent.batched_stride, extent.spatial_stride));
    }
    kernels::launch(call_.device(), copy);
  }

  std::array<int64_t, 2> source_first(int64_t batched, int64_t spatial) const {
    return to_space_ ? std::array{batched, spatial} : std::array{spatial, batched};
  }

  const BlockPairing& pairing_;
  bool to_space_;
  Forward& call_;
  Ints batched_strides_;
  Ints spatial_strides_;
  Extents extents_;
};

template <bool to_space>
struct BatchBlockOp {
  static constexpr const char* name = to_space ? "batch_to_space" : "space_to_batch";
  BlockPairing pairing;
  SPOOL_ATTRIBUTES(pairing);

  TensorSpec infer(Inputs inputs) const {
    return with_shape(inputs[0].spec(), to_space ? pairing.spatial : pairing.batched);
  }
  void forward(Forward& call) const {
    if (!to_space && pairing.spatial.numel() < pairing.batched.numel()) fill_output(call, 0);
    if (pairing.spatial.numel() > 0) BlockCopier(pairing, to_space, call).run();
  }
  void backward(Backward& call) const {
    call.add_gradient(0, apply_op(BatchBlockOp<!to_space>{pairing}, call.take_grad()));
  }
};

template <bool to_space>
Tensor move_batch_blocks(const Tensor& x, const BlockShape& block, Margins margins) {
  using Op = BatchBlockOp<to_space>;
  const PartialShape inferred = to_space ? infer_batch_to_space(x.shape(), block, margins)
                                         : infer_space_to_batch(x.shape(), block, margins);
  require_known(Op::name, inferred.is_known() && margins != unknown_margins &&
                              (block.is_list() || known(block.sizes()[0])));
  while (margins.size() < block.sizes().size()) margins.push_back(0);
  const Shape result = inferred.to_shape();
  return apply_op(
      Op{{to_space ? x.shape() : result, to_space ? result : x.shape(), block.sizes(), margins}},
      x);
}

Margins margins_from_tensor(const char* op, const char* noun, const BlockShape& block,
                            const Tensor& pairs) {
  if (pairs.dtype() != DType::i32 && pairs.dtype() != DType::i64) {
    fail(op, "{} must have dtype i32 or i64, not {}", noun, pairs.dtype());
  }
  const Shape expected(block.sizes().size(), 2);
  if (pairs.shape() != expected) {
    fail(op, "block {} needs {} of rank 2 and shape {}, not {}", block.sizes(), noun, expected,
         pairs.shape());
  }
  const std::vector<int64_t> sides = pairs.to_vector<int64_t>();
  Margins margins;
  for (std::size_t i = 0; i < sides.size(); i += 2) margins.push_back({sides[i], sides[i + 1]});
  return margins;
}

}  // namespace

OpTypes batch_block_ops() { return op_types<BatchBlockOp<true>, BatchBlockOp<false>>(); }

}  // namespace detail

Tensor space_to_batch(const Tensor& x, const BlockShape& block, const Margins& paddings) {
  return detail::move_batch_blocks<false>(x, block, paddings);
}

Tensor space_to_batch(const Tensor& x, const BlockShape& block, const Tensor& paddings) {
  return space_to_batch(x, block,
                        detail::margins_from_tensor("space_to_batch", "paddings", block, paddings));
}

Tensor batch_to_space(const Tensor& x, const BlockShape& block, const Margins& crops) {
  return detail::move_batch_blocks<true>(x, block, crops);
}

Tensor batch_to_space(const Tensor& x, const BlockShape& block, const Tensor& crops) {
  return batch_to_space(x, block,
                        detail::margins_from_tensor("batch_to_space", "crops", block, crops));
}

}  // namespace spool
