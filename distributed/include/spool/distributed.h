// Data-parallel training over MPI, and NCCL on GPUs. Link spool::distributed.
#pragma once

#include <spool/store.h>
#include <spool/tape.h>

namespace SPOOL_API spool {

namespace detail {
struct Job;
}

/// The processes, or ranks, that mpirun or a scheduler started together. Copies refer to the same
/// group.
///
/// Every rank must make the same calls in the same order, and a call is refused while another
/// thread is in one. Where calls, names, shapes or dtypes differ, every rank throws an error that
/// names the first difference. A rank that exits with a failure ends the whole job.
class ProcessGroup {
 public:
  /// Starts MPI unless the program has, and limits CPU threads to this rank's share of its host's
  /// cores. A process that no launcher started is a group of one, and MPI stays off.
  static ProcessGroup join();

  /// From 0 to `ranks()` - 1.
  int rank() const;
  int ranks() const;
  /// This rank's device. The ranks of a host take its GPUs in turn from `first` on, and share the
  /// CPU.
  Device device(Device first) const;

  /// Gives every entry of `store` rank 0's value. Refuses generators that would draw alike on two
  /// ranks: make the store with `.stream = rank()`.
  void broadcast(const ParameterStore& store) const;
  /// From now on, the store's BatchNorm layers train on the statistics of all ranks' samples.
  void synchronize_batch_norm(const ParameterStore& store) const;

  /// The elementwise sum of every rank's `x`, in f32, f64, i32 or i64.
  Tensor sum(Tensor x) const;
  /// The weighted mean of every rank's floating `x`. Give a mean loss its number of samples as
  /// `weight`, and parts of a batch count rightly whatever their sizes. An `x` of weight 0 is left
  /// out even if it is NaN; some rank's weight must be positive.
  Tensor mean(Tensor x, double weight = 1) const;

  /// Replaces each f32 or f64 gradient with its mean over the ranks. That is the gradient of the
  /// mean of the ranks' losses, also where those use `sum`, `mean` or synchronised batch norm.
  Gradients average(Gradients gradients) const;

  /// Waits until every rank has called it.
  void barrier() const;

 private:
  explicit ProcessGroup(const detail::Job& job) : job_(&job) {}

  const detail::Job* job_;
};

}  // namespace spool
