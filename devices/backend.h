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

struct Fill;
struct Cast;
struct Unary;
struct Binary;
struct Select;
struct Copy;
struct Reduce;
struct Scan;
struct CheckIndices;
struct Gather;
struct ScatterAdd;
struct Iota;
struct Softmax;
struct SoftmaxGrad;
struct CrossEntropy;
struct Moments;
struct Normalize;
struct NormalizeGrad;
struct RunningMoments;
struct Matmul;
struct Conv;
struct MaxPool;
struct WinnerRoute;
struct WinnerIndex;
struct AvgPool;
struct Resample;
struct Random;
struct Update;

using Kernel =
    std::variant<const Fill*, const Cast*, const Unary*, const Binary*, const Select*, const Copy*,
                 const Reduce*, const Scan*, const CheckIndices*, const Gather*, const ScatterAdd*,
                 const Softmax*, const SoftmaxGrad*, const CrossEntropy*, const Moments*,
                 const Normalize*, const NormalizeGrad*, const Matmul*, const Conv*, const MaxPool*,
                 const WinnerRoute*, const WinnerIndex*, const AvgPool*, const Resample*,
                 const Random*, const Update*, const Iota*, const RunningMoments*>;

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
  virtual void synchronize() = 0;
};

/// Starts the device on first use, or throws to say what it lacks.
Backend& backend(Device device);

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
