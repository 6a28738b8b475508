#include <spool/spool.h>

#include <algorithm>
#include <cmath>

#include "tests/support/check.h"
#include "tests/support/kernel_choice.h"

namespace spool::testing {
namespace {

TEST_CASE("the profiler counts calls, bytes, paths and memory, forward and backward") {
  const Tensor x = ones({1000});
  const Profiler profiler;
  with_portable_kernels([&] { grad([](const Tensor& t) { return sum(tanh(tanh(t))); })(x); });
  const std::vector<OpProfile> ops = profiler.ops();
  for (const std::string name : {"tanh", "tanh_grad"}) {
    const auto found = std::ranges::find(ops, name, &OpProfile::op);
    REQUIRE(found != ops.end());
    CHECK(found->calls == 2);
    CHECK(found->path == "portable");
    CHECK(found->bytes == (name == "tanh" ? 16'000 : 24'000));
    CHECK(found->peak_bytes >= 12'000);
    CHECK(to_string(profiler).find(name) != std::string::npos);
  }
  CHECK(std::ranges::is_sorted(ops, std::greater(), &OpProfile::seconds));
}

TEST_CASE("the NaN detector names the first op to make one") {
  const Tensor x = to(tensor<float>({0, -1}), device_under_test());
  const Tensor tainted = x * NAN;
  {
    const NanDetector detector;
    CHECK_REFUSED(exp(log(x * 2)), "log: ", "first NaN", "forward");
    CHECK_REFUSED(grad([](const Tensor& t) { return sum(sqrt(t * t)); })(x), "gradient of mul");
    CHECK_REFUSED(exp(tainted), "exp: ", "already held");
    CHECK(has_values(x + 1, {1, 0}));
  }
  CHECK(has_values(sqrt(x), {0, NAN}));
}

TEST_CASE("a tape draws itself, and names stay text") {
  const Parameter w(R"(a"b\N&lt;)", ones({2}));
  Tape tape({w});
  const Tensor y = sum(exp(w.value()));
  CHECK(tape.to_dot() == R"(digraph tape {
  leaf0 [label="a\"b\\N&amp;lt;"];
  op0 [shape=box, label="exp"];
  leaf0 -> op0 [label=" f32[2]"];
  op1 [shape=box, label="sum", tooltip="axes=0 keepdims=0"];
  op0 -> op1 [label=" f32[2]"];
}
)");
  tape.gradient(y);
  CHECK_REFUSED(tape.to_dot(), "before taking it");
}

}  // namespace
}  // namespace spool::testing
