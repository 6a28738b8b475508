#include "devices/backend.h"

#include <utility>

#include "core/fail.h"
#include "devices/gpu_loader.h"
#include "devices/kernels/copy.h"
#include "devices/kernels/index.h"

namespace spool::kernels {
namespace {

thread_local PathLog* innermost_log = nullptr;

}  // namespace

Settings& settings() {
  static Settings current;
  return current;
}

Backend& backend(Device device) {
  return device.is_cpu() ? cpu_backend() : gpu_backend(device.index());
}

Path launch_kernel(Device device, Kernel kernel) {
  const Path path = backend(device).run(kernel);
  PathLog::record(path);
  return path;
}

void launch_copies(Device device, const std::vector<Copy>& copies) {
  if (const Path path = copies.size() > 1 ? backend(device).run_together(copies) : declined) {
    PathLog::record(path);
  } else {
    for (const Copy& copy : copies) launch(device, copy);
  }
}

void PathLog::record(Path path) {
  for (PathLog* log = innermost_log; log; log = log->enclosing_) log->paths_.push_back(path);
}

PathLog::PathLog() : enclosing_(std::exchange(innermost_log, this)) {}

PathLog::~PathLog() { innermost_log = enclosing_; }

void throw_index_fault(const IndexFault& fault) {
  if (!fault.noun) detail::fail(fault.op, "{}", fault.complaint);
  if (fault.complaint) {
    detail::fail(fault.op, "{} {} at position {} {}", fault.noun, fault.value, fault.position,
                 fault.complaint);
  }
  detail::fail(fault.op, "{} {} at position {} is out of range; it must be at least 0 and below {}",
               fault.noun, fault.value, fault.position, fault.bound);
}

}  // namespace spool::kernels
