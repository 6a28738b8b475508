#pragma once

#include "autograd/tape/recording.h"

namespace spool::detail {

/// Runs a function that will be recorded as one node. Meanwhile the tapes that were open keep no
/// nodes, but still follow what depends on what. So they find every tracked tensor that the
/// function uses, however it gets at it, and know a result that leaves by another way than being
/// returned.
class Elision {
 public:
  /// `op` is blamed for a refusal. With `lends_to_threads`, inner tensors may go to other threads.
  Elision(const char* op, bool lends_to_threads);
  Elision(const Elision&) = delete;
  Elision& operator=(const Elision&) = delete;
  ~Elision();

  const char* op() const { return op_; }
  bool lends_to_threads() const { return lends_to_threads_; }

  /// An alias of `x` whose uses are not counted as those of `x`.
  Tensor stand_in(const Tensor& x) const;
  /// Counts returning `outputs` as a use of them.
  void note_returned(Inputs outputs) const;

  void note_use(const Tensor& x);
  /// The tensors from before that tapes track and the function has used, each once.
  const std::vector<Tensor>& uses() const { return uses_; }

 private:
  template <class Visit>
  void for_each_elided(const Visit& visit) const;

  const char* op_;
  bool lends_to_threads_;
  SlotTable seen_;
  std::vector<Tensor> uses_;
};

}  // namespace spool::detail
