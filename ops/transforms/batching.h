#pragma once

#include "ops/shared/examples.h"

namespace spool::detail {

struct CustomGradientOp;

/// The mapping of vmap and jacobian. It runs each op on all the examples, as the op is called.
class Batching final : public Mapping {
 public:
  /// When a user's gradient rule is called for each example in turn.
  enum class LoopsRules : uint8_t { if_they_read, always };

  explicit Batching(int64_t count, LoopsRules loops = LoopsRules::if_they_read, uint64_t id = 0)
      : Mapping(count, id), loops_(loops) {}

  /// The examples of `x`, which are all alike if this does not map it.
  Tensor all_of(const Tensor& x) const;
  /// The size of all that ops have made so far, for one example.
  int64_t bytes_made() const { return bytes_made_; }

  void run(const OpType& type, const void* op, Inputs inputs, std::span<const TensorSpec> specs,
           std::span<Tensor> outputs, unsigned overwritable) const override;
  std::vector<Tensor> call_rule(TensorsFunction rule,
                                const std::vector<Tensor>& arguments) const override;

 private:
  std::vector<Tensor> loop(TensorsFunction f, Inputs inputs, Examples& call) const;
  void map_custom_gradient(const CustomGradientOp& op, Examples& call) const;

  LoopsRules loops_;
  mutable int64_t bytes_made_ = 0;
};

}  // namespace spool::detail
