#include "graph/rewrite/kept_weights.h"

#include <atomic>
#include <cmath>
#include <functional>
#include <map>

#include "core/elements.h"
#include "devices/cpu/parallel.h"

namespace spool::graph {
namespace {

using detail::TensorAccess;

/// Guards every shelf. It is never destroyed, so a compiled function may be static.
detail::ForkSafeMutex& shelf_mutex = *new detail::ForkSafeMutex;

Tensor scaled_weights(const Tensor& weights, const std::vector<double>& gains) {
  if (gains.empty()) return {};
  Tensor scaled = TensorAccess::allocate(weights.shape(), weights.dtype());
  const auto width = std::ssize(gains);
  std::atomic<bool> is_finite = true;
  detail::visit_float(weights.dtype(), [&]<class T>(T) {
    const std::vector<T> factors(gains.begin(), gains.end());
    const T* const from = weights.values<T>().data();
    T* const to = static_cast<T*>(TensorAccess::writable(scaled));
    cpu::parallel_for(weights.numel() / width, cpu::grain_for(width),
                      [&](int64_t begin, int64_t end) {
                        int spoilt = 0;
                        for (int64_t row = begin * width; row < end * width; row += width) {
                          for (int64_t i = 0; i < width; ++i) {
                            to[row + i] = from[row + i] * factors[i];
                            spoilt |= !std::isfinite(to[row + i]);
                          }
                        }
                        if (spoilt) is_finite = false;
                      });
  });
  return is_finite ? scaled : Tensor();
}

}  // namespace

/// What is kept of one storage.
struct KeptWeights::Shelf {
  std::multimap<int64_t, std::shared_ptr<KeptWeight>> by_offset;
  int64_t bytes = 0;
};

KeptWeights::~KeptWeights() {
  const std::scoped_lock lock(shelf_mutex);
  for (const auto& made : shelves_) {
    if (const auto shelf = made.lock()) *shelf = {};
  }
}

std::shared_ptr<KeptWeight> KeptWeights::find(const Tensor& weights, std::vector<double> gains) {
  detail::Storage& storage = TensorAccess::storage(weights);
  const int64_t offset = TensorAccess::offset(weights);
  const std::scoped_lock lock(shelf_mutex);
  if (!storage.derived) storage.derived = std::make_shared<Shelf>();
  const auto shelf = std::static_pointer_cast<Shelf>(storage.derived);
  for (auto [entry, end] = shelf->by_offset.equal_range(offset); entry != end; ++entry) {
    if (entry->second->shape == weights.shape() && entry->second->gains == gains)
      return entry->second;
  }

  if (shelf->bytes == 0) {
    if (shelves_.size() == shelves_.capacity())
      std::erase_if(shelves_, std::mem_fn(&std::weak_ptr<Shelf>::expired));
    shelves_.push_back(shelf);
  }
  const int64_t bytes = detail::byte_size(weights.spec());
  // Gains or views that keep changing would otherwise pile up.
  if (shelf->bytes + bytes > most_copies * storage.bytes) *shelf = {};
  Tensor scaled = scaled_weights(weights, gains);
  const std::shared_ptr<KeptWeight> kept(new KeptWeight{
      weights.shape(), std::move(gains), std::move(scaled), kernels::KeptForms(bytes)});
  shelf->by_offset.emplace(offset, kept);
  shelf->bytes += bytes;
  return kept;
}

}  // namespace spool::graph
