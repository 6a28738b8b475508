#include <spool/npy.h>

#include "core/tensor_access.h"
#include "io/disk/atomic_file.h"
#include "io/npy_format.h"

namespace spool {

void save_npy(const std::string& path, const Tensor& x) {
  if (!x.defined()) detail::fail(path, "cannot be written: the tensor is undefined");
  detail::AtomicFile file(path);
  file.write(detail::npy_header(x.spec()));
  file.write(detail::bytes_of(detail::TensorAccess::transfer(x)));
  file.commit();
}

Tensor load_npy(const std::string& path) {
  detail::InputFile file(path);
  return detail::read_npy(file);
}

}  // namespace spool
