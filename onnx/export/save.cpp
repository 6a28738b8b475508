// Chooses the batch sizes to trace at, and makes sure of the small ones.
#include "io/disk/atomic_file.h"
#include "onnx/export/rule.h"

namespace spool {
namespace exporting {
namespace {

using detail::fail;

class Exporter {
 public:
  Exporter(const Function& function, const std::vector<Tensor>& examples,
           const SaveOnnxOptions& options)
      : function_(function), examples_(examples), options_(options), axes_(options.batch_axes) {
    if (!axes_.empty() && axes_.size() != examples.size())
      fail("save_onnx", "there are {} batch_axes for {} inputs", axes_.size(), examples.size());
    for (std::size_t i = 0; i < examples.size(); ++i) {
      const Tensor& x = examples[i];
      if (options.batch_axes.empty())
        axes_.push_back(x.rank() > 0 ? std::optional<int64_t>(0) : std::nullopt);
      const std::optional<int64_t> given = axes_[i];
      if (!given) continue;
      const int64_t axis = *given;
      if (axis < -x.rank() || axis >= x.rank() || x.dim(axis) == 0)
        fail("save_onnx", "input {} is {}, which has no samples along axis {}", i, x.spec(), axis);
      if (batch_ != 0 && batch_ != x.dim(axis))
        throw BatchNotFree(
            fmt::format("input {} has {} samples, and another {}", i, x.dim(axis), batch_));
      batch_ = x.dim(axis);
    }
  }

  std::string run() {
    // The example's own comes first, so that the function's own errors show as they are.
    graph::Trace own = trace_at(batch_);
    if (batch_ == 0) return bytes_of({own, trace_at(0)}, {2, 1});
    // No dim is likely to be one of these, or a multiple of the first.
    const std::vector<int64_t> usual = {1031, 13, 22};
    std::vector<graph::Trace> traces(usual.size());
    for (std::size_t i = 0; i < usual.size(); ++i) traces[i] = trace_or_refuse(usual[i]);
    std::vector<int64_t> sizes = usual;
    for (const int64_t size : std::set<int64_t>{1, 2, batch_}) {
      try {
        traces.push_back(size == batch_ ? own : trace_or_refuse(size));
        sizes.push_back(size);
      } catch (const BatchNotFree&) {  // NOLINT(bugprone-empty-catch): it may need more samples.
      }
    }
    try {
      return bytes_of(traces, sizes);
    } catch (const BatchNotFree&) {
      // Ops take short cuts where a dim is 1 or equals another, so these are compared by value.
      const std::string bytes =
          bytes_of({traces.begin(), traces.begin() + std::ssize(usual)}, usual);
      const OnnxModel model = load_onnx(std::as_bytes(std::span(bytes)), ParameterStore().root());
      for (const int64_t size : std::span(sizes).subspan(usual.size()))
        require_same_results(model, size, tolerance_for(own));
      return bytes;
    }
  }

 private:
  graph::Trace trace_at(int64_t size) const {
    std::vector<TensorSpec> specs;
    for (std::size_t i = 0; i < examples_.size(); ++i) {
      Ints dims = examples_[i].shape();
      if (const auto axis = axes_[i]) dims[*axis] = size;
      specs.push_back({dims, examples_[i].dtype(), examples_[i].device()});
    }
    try {
      // Masks for a large batch could fill the memory.
      return graph::trace(function_, specs,
                          size > std::max<int64_t>(batch_, 100) ? 16 << 20 : INT64_MAX);
    } catch (graph::Untraceable& error) {
      error.set_subject("save_onnx");
      throw;
    }
  }

  graph::Trace trace_or_refuse(int64_t size) const try {
    return trace_at(size);
  } catch (const std::exception& error) {
    throw BatchNotFree(
        fmt::format("for a batch of {} the function fails ({})", size, error.what()));
  }

  std::string bytes_of(const std::vector<graph::Trace>& traces,
                       const std::vector<int64_t>& sizes) const {
    const pb::ModelProto model = translate(traces, Size(sizes), options_, examples_.size());
    if (model.ByteSizeLong() > INT32_MAX)
      fail("save_onnx", "the model has {} bytes, where ONNX's limit is 2 GiB",
           model.ByteSizeLong());
    return model.SerializeAsString();
  }

  static double tolerance_for(const graph::Trace& trace) {
    const auto is_coarse = [](const graph::Trace::Step& step) {
      const auto precision = step.attributes["precision"];
      return !precision.empty() &&
             std::get<int64_t>(precision[0]) == static_cast<int64_t>(Precision::bf16);
    };
    return std::ranges::any_of(trace.steps, is_coarse) ? 0.1 : 1e-3;
  }

  /// Examples are often zeros, on which many functions agree. Integers may be indices, and stay.
  static Tensor varied(const Tensor& x) {
    if (!is_floating(x.dtype())) return x;
    const Tensor noise =
        Generator(0).uniform(x.shape(), 0, 1, {.dtype = DType::f64, .device = x.device()});
    const Tensor wide = cast(x, DType::f64);
    return cast(where(equal(wide, 0), noise, wide * (1 - noise / 2)), x.dtype());
  }

  void require_same_results(const OnnxModel& model, int64_t size, double tolerance) const {
    std::vector<int64_t> samples(size);
    for (int64_t i = 0; i < size; ++i) samples[i] = i % batch_;
    std::vector<Tensor> inputs;
    std::vector<Tensor> on_host;
    for (std::size_t i = 0; i < examples_.size(); ++i) {
      Tensor x = detach(examples_[i]);
      if (const auto axis = axes_[i]) x = take(x, to(tensor(samples), x.device()), *axis);
      inputs.push_back(varied(x));
      on_host.push_back(to(inputs.back(), Device::cpu()));
    }
    const auto are_close = [&](const Tensor& own, const Tensor& saved) {
      if (own.shape() != saved.shape() || own.numel() == 0) return own.shape() == saved.shape();
      const Tensor a = cast(to(own, Device::cpu()), DType::f64);
      const Tensor sizes = where(is_finite(a), abs(a), 0);
      const Tensor scale = sizes + max(sizes) / 100;
      return !any(abs(a - cast(saved, DType::f64)) > scale * tolerance).item<bool>();
    };
    const std::vector<Tensor> own = function_(inputs);
    std::string cause = "gives other results than for larger ones";
    try {
      if (std::ranges::equal(own, model(on_host, Mode::eval), are_close)) return;
    } catch (const Error& error) {
      cause = fmt::format("runs other ops than for larger ones ({})", error.what());
    }
    throw BatchNotFree(fmt::format("for a batch of {} the function {}", size, cause));
  }

  const Function& function_;
  const std::vector<Tensor>& examples_;
  const SaveOnnxOptions& options_;
  std::vector<std::optional<int64_t>> axes_;
  /// The examples', or 0 if no input has one.
  int64_t batch_ = 0;
};

}  // namespace
}  // namespace exporting

void save_onnx(const std::string& path, const Function& function,
               const std::vector<Tensor>& examples, const SaveOnnxOptions& options) {
  detail::write_atomically(path, without_recording([&] {
                             return exporting::Exporter(function, examples, options).run();
                           }));
}

}  // namespace spool
