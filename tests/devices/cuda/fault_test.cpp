// What a GPU does between a bad index and its report.
#include <cmath>
#include <filesystem>
#include <thread>

#include "ops/norm/batch_statistics.h"
#include "tests/devices/cuda/compare.h"
#include "tests/support/paths.h"

namespace spool::testing {
namespace {

struct TableTraining {
  ParameterStore store{{.device = gpu_under_test(), .seed = 1}};
  Parameter table = store.root().parameter("table", {3, 4}, Init::uniform(-1, 1));
  SGD optimizer{{.learning_rate = 0.1, .momentum = 0.9}};

  Gradients gradients_at(int64_t index) const {
    Tape tape({table});
    return tape.gradient(sum(square(take(table.value(), on_gpu(tensor<int64_t>({0, index}))))));
  }
  void step(int64_t index) { optimizer.step(gradients_at(index)); }
};

TEST_CASE("steps between a bad index and its report change no parameter or moment") {
  const auto check = [] {
    TableTraining unbroken;
    for (const int64_t index : {1, 2}) unbroken.step(index);

    TableTraining run;
    run.step(1);
    const Tensor held = run.table.value();
    const int64_t waits = simulation().waits;
    for (const int64_t index : {7, 1, 2}) run.step(index);
    CHECK(simulation().waits == waits);
    const TemporaryFolder folder;
    CHECK_REFUSED(save_checkpoint(folder / "run.safetensors", run.store), "index 7");
    CHECK(std::filesystem::is_empty(folder.path()));
    CHECK(has_same_bits(run.table.value(), held));
    run.step(2);
    CHECK(has_same_bits(run.table.value(), unbroken.table.value()));
  };
  check();
  with_portable_kernels(check);
}

TEST_CASE("a step that is refused on its second device changes nothing on its first") {
  const auto train = [](bool with_refusal) {
    const Parameter near("near", random_tensor(40, 1));
    const Parameter far("far", on_gpu(random_tensor(40, 2)));
    Adam optimizer;
    const auto step = [&](double scale) {
      Gradients gradients;
      gradients.set(near, sin(near.value()));
      gradients.set(far, sin(far.value()) * scale);
      const NanDetector detector;
      optimizer.step(gradients);
    };
    step(1);
    if (with_refusal) CHECK_REFUSED(step(INFINITY), "'far'", "no step");
    step(1);
    return concat({near.value(), to(far.value(), Device::cpu())}, 0);
  };
  CHECK(has_same_bits(train(true), train(false)));
}

TEST_CASE("running statistics keep their values between a bad index and its report") {
  const Tensor one = on_gpu(ones(3));
  const std::array batch = {3 * one, 3 * one};
  take(one, on_gpu(tensor<int64_t>({7})));
  const auto kept = detail::blend_running_statistics({one, one}, batch, 0.5, 1);
  CHECK_REFUSED(synchronize(one.device()), "index 7");
  CHECK(has_values(concat({kept[0], kept[1]}), {1, 1, 1, 1, 1, 1}));

  const Simulation before = simulation();
  const auto moved = detail::blend_running_statistics(kept, batch, 0.5, 1);
  CHECK(simulation().launches - before.launches <= 2);
  CHECK(simulation().waits == before.waits);
  CHECK(has_values(concat({moved[0], moved[1]}), {2, 2, 2, 2, 2, 2}));
}

TEST_CASE("a thread still gets its bad index after another thread has") {
  TableTraining run;
  const Tensor before = run.table.value();
  const auto spoilt_gradients = [&] {
    Gradients gradients = run.gradients_at(7);
    std::jthread([] { CHECK_REFUSED(synchronize(gpu_under_test()), "index 7"); }).join();
    return gradients;
  };
  CHECK_REFUSED(spoilt_gradients()[run.table].to_vector<float>(), "index 7");
  CHECK_REFUSED(run.optimizer.step(spoilt_gradients()), "index 7");
  CHECK(has_same_bits(run.table.value(), before));
}

TEST_CASE("clipping never waits for the GPU") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const ParameterStore store({.dtype = dtype, .device = simulated_gpu()});
    const Parameter weight = store.root().parameter("weight", 4, Init::constant(1));
    Gradients gradients;
    gradients.set(weight, weight.value());
    const int64_t waits = simulation().waits;
    clip_norm(gradients, 1);
    CHECK(simulation().waits == waits);
  }
}

}  // namespace
}  // namespace spool::testing
