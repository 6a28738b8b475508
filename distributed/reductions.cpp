#include "distributed/reductions.h"

#include <spool/fill.h>
#include <spool/math.h>
#include <spool/op.h>

#include "distributed/agreement.h"
#include "distributed/transport.h"

namespace spool::detail {
namespace {

struct SumOverRanksOp {
  static constexpr const char* name = "sum_over_ranks";
  static constexpr bool cannot_wait = true;
  static constexpr unsigned overwritable_inputs = 0b1;
  const Job* job;

  /// None, since a process has one job.
  static void list_attributes(const SumOverRanksOp& /*op*/, Attributes& /*list*/) {}

  TensorSpec infer(Inputs inputs) const { return inputs[0].spec(); }

  void forward(Forward& call) const { sum_into(*job, call.input(0), call.output_data()); }

  // Every rank's input reaches every rank's output.
  void backward(Backward& call) const {
    call.add_gradient(0, sum_over_ranks(*job, "a backward pass", call.take_grad()));
  }
};

}  // namespace

Tensor sum_agreed(const Job& job, Tensor x) {
  if (!job.uses_mpi()) return x;
  return apply_op(SumOverRanksOp{&job}, std::move(x));
}

Tensor sum_over_ranks(const Job& job, const char* call, Tensor x) {
  const auto turn = take_turn(job);
  agree(job, call, {describe_for_ranks(x.spec())});
  return sum_agreed(job, std::move(x));
}

WeightedMean mean_over_ranks(const Job& job, const char* call, Tensor x, double weight) {
  const auto turn = take_turn(job);
  const double total = agree(job, call, {describe_for_ranks(x.spec())}, weight);
  if (weight == 0) {
    // Unlike new zeros this stays on the tape, so this rank's backward pass meets the others'.
    x = where(zeros({}, {.dtype = DType::boolean, .device = x.device()}), x, 0);
  } else if (weight != total) {
    x = std::move(x) * (weight / total);
  }
  return {sum_agreed(job, std::move(x)), total};
}

}  // namespace spool::detail
