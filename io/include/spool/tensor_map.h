#pragma once

#include <spool/tensor.h>

#include <map>
#include <memory>
#include <string>

namespace SPOOL_API spool {

namespace detail {
struct Origin;
}

/// Tensors by name, as files hold them. One that a store or a file gave also knows whether its
/// weights are in Spool's layout or in PyTorch's, and passes that on when it is saved or loaded.
class TensorMap : public std::map<std::string, Tensor> {
 public:
  using map::map;
  TensorMap() = default;
  TensorMap(map tensors) : map(std::move(tensors)) {}

  // A temporary gives a copy, since a reference into it would dangle.
  Tensor& at(const std::string& name) & { return map::at(name); }
  const Tensor& at(const std::string& name) const& { return map::at(name); }
  Tensor at(const std::string& name) const&& { return map::at(name); }
  Tensor& operator[](const std::string& name) & { return map::operator[](name); }
  Tensor operator[](const std::string& name) && { return map::operator[](name); }

 private:
  friend struct detail::Origin;

  std::shared_ptr<const detail::Origin> origin_;
};

}  // namespace spool
