#include "tests/fuzz/readers.h"

#include <spool/spool.h>

#include <algorithm>
#include <fstream>
#include <stdexcept>

#include "core/fail.h"
#include "io/stored_array.h"
#include "nn/access.h"
#include "nn/report/metrics_state.h"

namespace spool::testing {
namespace {

TensorMap seed_tensors() {
  using enum DType;
  TensorMap tensors{{"scalar", scalar(2.5)}, {"empty", zeros({0, 3})}};
  for (const DType dtype : {f32, f64, f16, bf16, i32, i64, u8, boolean}) {
    tensors[to_string(dtype)] = cast(tensor<float>({0, 1, 2, 3, 4, 5}, {1, 2, 3}), dtype);
  }
  return tensors;
}

void use(const Tensor& x) { (void)x.to_vector<double>(); }

void use(const TensorMap& tensors) {
  for (const auto& [name, x] : tensors) use(x);
}

void write_npy_seeds(const std::string& folder) {
  for (const auto& [name, x] : seed_tensors()) save_npy(fmt::format("{}/{}", folder, name), x);
}

void write_npz_seeds(const std::string& folder) {
  const TensorMap small{{"a", tensor<int64_t>({1, 2, 3})}};
  save_npz(folder + "/stored", small);
  save_npz(folder + "/compressed", small, {.compress = true});
  save_npz(folder + "/every_dtype", seed_tensors());
}

void write_safetensors_seeds(const std::string& folder) {
  save_safetensors(folder + "/one", {{"a", scalar(1.F)}}, {{"key", "value"}});
  save_safetensors(folder + "/every_dtype", seed_tensors());
}

void write_idx_seeds(const std::string& folder) {
  for (const detail::StoredType& type : detail::stored_types()) {
    if (type.idx_code == 0) continue;
    std::ofstream(fmt::format("{}/{}", folder, type.numpy_name), std::ios::binary)
        << std::string{0, 0, static_cast<char>(type.idx_code), 2, 0, 0, 0, 2, 0, 0, 0, 3}
        << std::string(6 * type.size, 1);
  }
}

/// One of everything that a checkpoint can hold.
struct Run {
  ParameterStore store;
  Parameter weight = store.root().parameter("w", {2}, Init::uniform(-1, 1));
  Generator random = store.root().generator("r");
  Adam optimizer{{.schedule = one_cycle(10)}};
  DataLoader loader{ones({5, 2}), {}, {.batch_size = 2, .shuffle = true}};
  Metrics metrics;

  CheckpointOptions parts(bool allow_new_settings) const {
    return {.optimizers = {optimizer},
            .loaders = {loader},
            .metrics = metrics,
            .allow_new_settings = allow_new_settings};
  }

  void step() {
    Tape tape(store.trainable());
    const Tensor loss = sum(loader.next().inputs * weight.value() * random.uniform({2}));
    optimizer.step(tape.gradient(loss));
    metrics.record("loss", loader.position() % 100, loss);
  }

  std::string fingerprint() const {
    return fmt::format("{} {} {}", detail::bytes_of(weight.value()), optimizer.steps(),
                       loader.position());
  }
};

void write_checkpoint_seeds(const std::string& folder) {
  Run run;
  for (int step = 0; step < 4; ++step) {
    const std::string path = fmt::format("{}/step{}", folder, step);
    save_checkpoint(path, run.store, run.parts(false));
    // Format 1 has no checksum, so its mutants reach the rest of the reader.
    auto [tensors, metadata] = load_safetensors_with_metadata(path);
    metadata.at("spool_checkpoint") = "1";
    save_safetensors(path + "_v1", TensorMap(tensors.begin(), tensors.end()), metadata);
    run.step();
  }
}

void read_checkpoint(const std::string& path) {
  for (const bool allow_new_settings : {true, false}) {
    Run run;
    const std::string before = run.fingerprint();
    try {
      load_checkpoint(path, run.store, run.parts(allow_new_settings));
    } catch (const Error&) {
      if (run.fingerprint() != before) throw std::logic_error("a refused file changed the run");
      throw;
    }
    run.step();
    (void)detail::NnAccess::state(run.metrics).with_all(detail::draw_curves);
  }
}

const std::array readers = {
    Reader{"npy", write_npy_seeds, [](const std::string& path) { use(load_npy(path)); }},
    Reader{"npz", write_npz_seeds, [](const std::string& path) { use(load_npz(path)); }},
    Reader{"safetensors", write_safetensors_seeds,
           [](const std::string& path) { use(load_safetensors(path)); }},
    Reader{"idx", write_idx_seeds, [](const std::string& path) { use(load_idx(path)); }},
    Reader{"checkpoint", write_checkpoint_seeds, read_checkpoint},
    csv_reader,
    image_reader,
    events_reader,
    onnx_reader,
};

}  // namespace

const Reader& reader_of(std::string_view format) {
  const auto reader = std::ranges::find(readers, format, &Reader::format);
  if (reader == readers.end()) {
    detail::fail("--format", "'{}' is none of the formats in tests/fuzz/run", format);
  }
  return *reader;
}

}  // namespace spool::testing
