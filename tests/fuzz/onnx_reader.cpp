#include <spool/onnx.h>

#include "tests/fuzz/readers.h"

namespace spool::testing {
namespace {

void write_onnx_seeds(const std::string& folder) {
  const ParameterStore store;
  const LSTM lstm(store.root() / "lstm", 2, 2);
  const MultiHeadAttention attention(store.root() / "attention", 2, 1);
  const Function f = [&](const Tensor& x) { return top_k(attention(lstm(x).output), 1).values; };
  save_onnx(folder + "/exported", f, {zeros({1, 3, 2})});
}

void read_onnx(const std::string& path) {
  const ParameterStore store;
  try {
    load_onnx(path, store.root() / "body", {.without_head = true});
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error&) {
    if (!store.entries().empty()) throw std::logic_error("a refusal changed the store");
  }
  (void)load_onnx(path, store.root() / "whole").summary();
}

}  // namespace

constexpr Reader onnx_reader{"onnx", write_onnx_seeds, read_onnx};

}  // namespace spool::testing
