// A checkpoint of an imported model still fits that model's entries, and the file that was exported
// from it still gives the same logits.
#include <spool/onnx.h>

using namespace spool;

int main(int /*argc*/, char** argv) {
  const std::string stem = std::string(argv[1]) + "/onnx_v1";
  ParameterStore store;
  const OnnxModel imported = load_onnx(stem + "_pytorch.onnx", store.root());
  Adam optimizer;
  load_checkpoint(stem + "_checkpoint.safetensors", store, {.optimizers = {optimizer}});
  const OnnxModel exported = load_onnx(stem + ".onnx", ParameterStore().root());

  const Tensor x = reshape(sin(arange(192)), {1, 3, 8, 8});
  const Tensor expected = tensor<float>({0.425982, -0.241746, 0.185563});
  const auto is_right = [&](const OnnxModel& net) {
    return max(abs(net(x, Mode::eval) - expected)).item() < 1e-4;
  };
  return is_right(imported) && is_right(exported) && store.trainable().size() == 11 ? 0 : 1;
}
