// The one interface between ops and devices: a backend runs kernel descriptors.
//
// A descriptor is plain data with pointers into the device's memory. Ops validate everything first,
// so a kernel never sees a dtype outside its family's list or an empty output. Pointers are aligned
// to their element only. An output overlaps an input only where the descriptor says that it may.
#pragma once

#include <spool/device.h>

#include <string>
#include <variant>
#include <vector>

#include "core/memory/memory.h"

namespace spool::kernels {

/// Every descriptor in devices/kernels. Each needs a `portable::run`.
#define SPOOL_KERNEL_TYPES(ROW) \
  ROW(Fill)                     \
  ROW(Cast)                     \
  ROW(Unary)                    \
  ROW(Binary)                   \
  ROW(Select)                   \
  ROW(Copy)                     \
  ROW(Reduce)                   \
  ROW(Scan)                     \
  ROW(Argsort)                  \
  ROW(CheckIndices)             \
  ROW(Gather)                   \
  ROW(ScatterAdd)               \
  ROW(Iota)                     \
  ROW(Softmax)                  \
  ROW(SoftmaxGrad)              \
  ROW(CrossEntropy)             \
  ROW(Moments)                  \
  ROW(Normalize)                \
  ROW(NormalizeGrad)            \
  ROW(RunningMoments)           \
  ROW(Matmul)                   \
  ROW(Conv)                     \
  ROW(MaxPool)                  \
  ROW(WinnerRoute)              \
  ROW(WinnerIndex)              \
  ROW(AvgPool)                  \
  ROW(Resample)                 \
  ROW(Random)                   \
  ROW(Update)

#define SPOOL_ROW(Descriptor) struct Descriptor;
SPOOL_KERNEL_TYPES(SPOOL_ROW)
#undef SPOOL_ROW

/// `Lead` takes up the comma before the first row.
template <class Lead, class... Descriptors>
using PointerToOneOf = std::variant<const Descriptors*...>;
#define SPOOL_ROW(Descriptor) , Descriptor
using Kernel = PointerToOneOf<void SPOOL_KERNEL_TYPES(SPOOL_ROW)>;
#undef SPOOL_ROW

/// The descriptors of devices/shortcuts.h and devices/sequence.
using Shortcut = std::variant<const struct NormalizeRows*, const struct NormalizeRowsGrad*,
                              const struct SumOfProducts*, const struct Recurrence*,
                              const struct RecurrenceGrad*, const struct Attention*,
                              const struct AttentionGrad*>;

/// Names the code that ran a kernel, such as "portable" or "winograd". A string literal.
using Path = const char*;
/// What a tuned kernel returns for a case that it leaves to the portable one.
inline constexpr Path declined = nullptr;
inline constexpr Path portable_path = "portable";

/// The switches of spool/runtime.h.
struct Settings {
  bool tuned = true;
  bool winograd = true;
  bool tf32 = false;
};
SPOOL_API Settings& settings();

class Backend {
 public:
  virtual ~Backend() = default;
  virtual std::string description() const = 0;
  virtual detail::Memory& memory() = 0;
  /// May return before the kernel has run. Safe to call from several threads.
  virtual Path run(Kernel kernel) = 0;
  /// Runs copies of one dtype in a single pass, if that is faster than one after another.
  virtual Path run_together(const std::vector<Copy>& /*copies*/) { return declined; }
  virtual Path run_shortcut(Shortcut /*shortcut*/) { return declined; }
  virtual void synchronize() = 0;
};

/// Starts the device on first use, or throws to say what it lacks.
Backend& backend(Device device);
Backend& cpu_backend();

/// Runs a kernel, and tells this thread's PathLog.
Path launch_kernel(Device device, Kernel kernel);

template <class Descriptor>
Path launch(Device device, const Descriptor& descriptor) {
  return launch_kernel(device, &descriptor);
}

/// Runs the copies that join tensors into one, or split one, in any order.
void launch_copies(Device device, const std::vector<Copy>& copies);

/// Collects the path of each kernel that this thread launches while it exists.
class PathLog {
 public:
  PathLog();
  PathLog(const PathLog&) = delete;
  PathLog& operator=(const PathLog&) = delete;
  ~PathLog();

  const std::vector<Path>& paths() const { return paths_; }

  /// Adds to every log that this thread has.
  static void record(Path path);

 private:
  PathLog* enclosing_;
  std::vector<Path> paths_;
};

}  // namespace spool::kernels
