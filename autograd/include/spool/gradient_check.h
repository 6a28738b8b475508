// Compares analytic gradients with finite differences.
#pragma once

#include <spool/function.h>
#include <spool/parameter.h>

namespace SPOOL_API spool {

struct GradientCheckOptions {
  detail::NamedFields named = {};
  /// 2 also checks the gradient of the gradient.
  int order = 1;
  /// The first and largest distance to each side. 0 searches from the input's last bits to beyond
  /// its size.
  double step = 0;
  /// An entry passes within `atol + rtol * |numeric|`, beyond the measured uncertainty of the
  /// difference. A negative `rtol` chooses by dtype, and a negative `atol` is 0.
  double rtol = -1;
  double atol = -1;
  /// How many random directions to try for each input. 0 compares whole Jacobians where they are
  /// small, and tries three directions elsewhere.
  int directions = 0;
  /// For the directions and the cotangents.
  uint64_t seed = 0;
};

enum class GradientVerdict : uint8_t {
  passed,
  /// The function has a kink, tie or jump at the point, or is not finite, so differences prove
  /// nothing there. No wrong entry was found.
  not_smooth,
  /// Some entry is outside the tolerance, and neither rounding nor a kink explains it.
  wrong,
  /// Rounding, or kinks near the point, blur the differences at every step. No wrong entry was
  /// found. In f32, check again in f64.
  inconclusive,
};

/// The verdict, and an entry of the Jacobian that shows it.
struct GradientReport {
  GradientVerdict verdict = GradientVerdict::passed;
  int order = 1;
  /// Which input, and for a parameter its name. At order 2, the outputs' cotangents follow the
  /// inputs, and the outputs are the inputs' gradients.
  int input = 0;
  std::string input_name = {};
  /// Both indices are empty where the values are those of a whole random direction.
  Ints input_index = {};
  int output = 0;
  Ints output_index = {};
  double analytic = 0;
  double numeric = 0;
  /// The largest absolute difference over all entries that were compared.
  double max_error = 0;
  /// The precision of that comparison: f32 if the input or any output is.
  DType dtype = DType::f64;
  /// Whether the fault is a gradient, `analytic`, that came from cotangents of zero.
  bool ignores_cotangent = false;
  /// Whether some product asked for bf16. It ran in f32, as differences would see only the
  /// rounding.
  bool ignored_bf16 = false;

  bool passed() const { return verdict == GradientVerdict::passed; }
};

/// One sentence for a person.
std::string to_string(const GradientReport& report);
std::ostream& operator<<(std::ostream& out, const GradientReport& report);

/// Checks every floating output of `f` against every f32 or f64 input, under random cotangents.
/// The verdict does not depend on the scale of `f`. f64 decides much that f32 cannot.
/// Parameters that `f` assigns to, running statistics and generators included, stay as they were.
GradientReport check_gradients(const Function& f, const Tensor& x,
                               const GradientCheckOptions& options = {});
GradientReport check_gradients(const Function& f, const std::vector<Tensor>& inputs,
                               const GradientCheckOptions& options = {});

/// Checks a model: `f` takes no arguments and reads `parameters`.
GradientReport check_gradients(const Function& f, const std::vector<Parameter>& parameters,
                               const GradientCheckOptions& options = {});

}  // namespace spool
