#include "devices/cuda/conv_plan.h"

#include <algorithm>

namespace spool::cuda {
namespace {

constexpr std::array<int64_t, 3> tensor_ids{'x', 'w', 'y'};

/// Each pass has its own names for the same attributes.
struct PassNames {
  cudnnBackendDescriptorType_t operation;
  Descriptor::Name x, w, y, convolution, alpha, beta;
};

PassNames names_for(kernels::ConvPass pass) {
  if (pass == kernels::ConvPass::forward) {
    return {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA};
  }
  if (pass == kernels::ConvPass::input_grad) {
    return {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA};
  }
  return {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA};
}

void set_data_type(Descriptor& descriptor, Descriptor::Name name, DType dtype) {
  const cudnnDataType_t type = detail::visit_float(dtype, []<class T>(T) {
    return std::is_same_v<T, float> ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE;
  });
  descriptor.set(name, CUDNN_TYPE_DATA_TYPE, 1, &type);
}

void set_factor(Descriptor& descriptor, Descriptor::Name name, DType dtype, double factor) {
  detail::visit_float(dtype, [&]<class T>(T) {
    const auto value = static_cast<T>(factor);
    descriptor.set(name, std::is_same_v<T, float> ? CUDNN_TYPE_FLOAT : CUDNN_TYPE_DOUBLE, 1,
                   &value);
  });
}

void set_handle(Descriptor& descriptor, Descriptor::Name name, const PlanTarget& target) {
  if (!target.handle) return;
  descriptor.set(name, CUDNN_TYPE_HANDLE, 1, static_cast<const void*>(&target.handle));
}

Descriptor describe_tensor(const ConvProblem& problem, const ConvProblem::Array& array,
                           int64_t id) {
  const int64_t rank = problem.spatial_rank + 2;
  Descriptor tensor(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  set_data_type(tensor, CUDNN_ATTR_TENSOR_DATA_TYPE, problem.dtype);
  tensor.set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, rank, array.dims.data());
  tensor.set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, rank, array.strides.data());
  tensor.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id);
  tensor.set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, problem.alignment);
  tensor.finalize();
  return tensor;
}

Descriptor describe_window(const ConvProblem& problem) {
  const int64_t rank = problem.spatial_rank;
  const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
  Descriptor window(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  set_data_type(window, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, problem.dtype);
  window.set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1, &mode);
  window.set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, rank);
  window.set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, rank,
             problem.pad_before.data());
  window.set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, rank,
             problem.pad_after.data());
  window.set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, rank, problem.strides.data());
  window.set(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, rank, problem.dilations.data());
  window.finalize();
  return window;
}

Descriptor describe_operation(const ConvProblem& problem) {
  const PassNames names = names_for(problem.pass);
  Descriptor operation(names.operation);
  operation.set(names.x, describe_tensor(problem, problem.x, tensor_ids[0]));
  operation.set(names.w, describe_tensor(problem, problem.w, tensor_ids[1]));
  operation.set(names.y, describe_tensor(problem, problem.y, tensor_ids[2]));
  operation.set(names.convolution, describe_window(problem));
  set_factor(operation, names.alpha, problem.dtype, 1);
  set_factor(operation, names.beta, problem.dtype, problem.accumulate ? 1 : 0);
  operation.finalize();
  return operation;
}

/// Engine configurations, the likely fastest first.
std::vector<Descriptor> ranked_configs(const Descriptor& graph, cudnnBackendHeurMode_t mode,
                                       const PlanTarget& target) {
  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode);
  if (target.device_properties) {
    heuristics.set(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, *target.device_properties);
  }
  if (!is_supported(cudnnBackendFinalize(heuristics.get()), "cuDNN's heuristics")) return {};
  const int64_t count =
      heuristics.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
  return heuristics.read_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                               count);
}

template <class Note>
std::vector<Note> notes_on(const Descriptor& engine, Descriptor::Name name, Descriptor::Type type) {
  // A later cuDNN may know more notes than these headers count.
  constexpr int64_t capacity = 64;
  std::vector<Note> notes(capacity);
  notes.resize(std::min(capacity, engine.read(name, type, capacity, notes.data())));
  return notes;
}

bool is_allowed(cudnnBackendNumericalNote_t note, const ConvProblem& problem) {
  switch (note) {
    // Tensor cores round f32 to TF32, but keep f64 whole.
    case CUDNN_NUMERICAL_NOTE_TENSOR_CORE: return problem.tf32 || problem.dtype == DType::f64;
    case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC:
    case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
    case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
    // These round more coarsely, and smear a NaN over outputs that never read it.
    case CUDNN_NUMERICAL_NOTE_FFT:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD: return false;
    default: return true;
  }
}

/// Such an engine needs NVRTC, and a second or so for each shape.
bool compiles_at_run_time(const Descriptor& engine) {
  const auto notes = notes_on<cudnnBackendBehaviorNote_t>(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                                                          CUDNN_TYPE_BEHAVIOR_NOTE);
  return std::ranges::count(notes, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0;
}

/// From PyTorch's errata: these engines can reach a cuBLASLt kernel that overruns memory. The other
/// entries there are ruled out by their notes: engine 5 compiles, and 23 narrows its inputs.
bool has_known_fault(int64_t engine, const PlanTarget& target) {
  return target.compute_capability == 120 && (engine == 58 || engine == 63);
}

/// Many engines keep a copy of each tensor in another layout; a few want far more.
int64_t workspace_limit(const ConvProblem& problem) {
  int64_t elements = 0;
  for (const auto* array : {&problem.x, &problem.w, &problem.y}) {
    elements += array->dims[0] * array->strides[0];
  }
  return (int64_t{1} << 30) + 2 * elements * size_of(problem.dtype);
}

std::optional<ConvPlan> plan_with(const Descriptor& config, const ConvProblem& problem,
                                  const PlanTarget& target) {
  const Descriptor engine =
      config.read_parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  const auto notes = notes_on<cudnnBackendNumericalNote_t>(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                                           CUDNN_TYPE_NUMERICAL_NOTE);
  const auto allowed = [&](auto note) { return is_allowed(note, problem); };
  if (!std::ranges::all_of(notes, allowed) || compiles_at_run_time(engine)) return std::nullopt;
  int64_t number = 0;
  engine.read(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &number);
  if (has_known_fault(number, target)) return std::nullopt;

  Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  set_handle(plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, target);
  if (target.device_properties) {
    plan.set(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, *target.device_properties);
  }
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config);
  const cudnnStatus_t status = cudnnBackendFinalize(plan.get());
  // Passing on to the next engine would make the results depend on what was free or installed.
  if (lacks_resources(status)) check(status, "planning a cuDNN convolution");
  // The ranking includes engines that then refuse, and with various statuses.
  if (status != CUDNN_STATUS_SUCCESS) return std::nullopt;

  int64_t workspace_bytes = 0;
  plan.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &workspace_bytes);
  if (workspace_bytes < 0 || workspace_bytes > workspace_limit(problem)) return std::nullopt;
  return ConvPlan{plan, workspace_bytes, notes, number};
}

}  // namespace

std::optional<ConvPlan> plan_conv(const ConvProblem& problem, const PlanTarget& target,
                                  int64_t first_place) {
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  set_handle(graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, target);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, describe_operation(problem));
  if (!is_supported(cudnnBackendFinalize(graph.get()), "building a cuDNN graph")) return {};

  int64_t place = -1;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor& config : ranked_configs(graph, mode, target)) {
      if (++place < first_place) continue;
      if (auto plan = plan_with(config, problem, target)) {
        plan->place = place;
        return plan;
      }
    }
  }
  return std::nullopt;
}

Descriptor bind_buffers(const ConvBuffers& buffers, void* workspace) {
  const std::array<void*, 3> pointers{buffers.x, buffers.w, buffers.y};
  Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, 3,
           static_cast<const void*>(pointers.data()));
  pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, 3, tensor_ids.data());
  pack.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1,
           static_cast<const void*>(&workspace));
  pack.finalize();
  return pack;
}

}  // namespace spool::cuda
