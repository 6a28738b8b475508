#include "bench/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "bench/ceilings.h"
#include "bench/timing.h"
#include "bench/workload.h"

namespace bench {
namespace {

Workload eager_workload(const Spec& spec, const TensorOptions& options, Precision precision) {
  const std::string op = spec.text("op");
  if (op == "train") return training_workload(spec, options, precision);
  if (op == "per_sample") return per_sample_workload(spec, options, precision);
  if (op == "infer") return inference_workload(spec, options, precision);
  return op == "chain" ? chain_workload(spec, options) : op_workload(spec, options, precision);
}

Workload make_workload(const Spec& spec, const Settings& settings) {
  const Device device(settings.device);
  try {
    Workload workload =
        eager_workload(spec, {.dtype = spec.dtype(), .device = device}, settings.precision);
    if (workload.is_compiled && !settings.eager) workload.step = compile(workload.step);
    return workload;
  } catch (const Error& error) {
    throw Error(spec.name(), error.what());
  }
}

double seconds_of(const Workload& workload, const Settings& settings, double budget) {
  return median_seconds([&] { workload.run(); }, Device(settings.device), budget);
}

/// The results are those of the third repeat, so that they show a training step's updates too.
void dump(Workload workload, const std::string& path) {
  workload.run();
  workload.run();
  int index = 0;
  for (const Tensor& result : workload.run()) {
    workload.inputs["result" + std::to_string(index++)] = result;
  }
  save_safetensors(path, workload.inputs);
}

void print_json(const std::vector<Spec>& specs, const Settings& settings) {
  auto milliseconds = nlohmann::ordered_json::object();
  for (const Spec& spec : specs) {
    milliseconds[spec.name()] =
        1e3 * seconds_of(make_workload(spec, settings), settings, settings.seconds);
  }
  fmt::print("{}\n", milliseconds.dump());
}

void print_profiles(const std::vector<Spec>& specs, const Settings& settings) {
  constexpr int repeats = 10;
  for (const Spec& spec : specs) {
    const Workload workload = make_workload(spec, settings);
    seconds_of(workload, settings, 0);
    const Profiler profiler;
    for (int repeat = 0; repeat < repeats; ++repeat) workload.run();
    fmt::print("{}, {} repeats\n{}\n", spec.name(), repeats, to_string(profiler));
  }
}

std::string rate_columns(double amount, double seconds, double ceiling) {
  if (amount == 0) return fmt::format("{:>9} {:>6}", "-", "-");
  return fmt::format("{:9.1f} {:5.0f}%", amount / seconds / 1e9, 100 * amount / seconds / ceiling);
}

void print_table(const std::vector<Spec>& specs, const Settings& settings) {
  const Device device(settings.device);
  const Ceilings ceilings = measure_ceilings(device);
  fmt::print(
      "{}\nCeilings: {:.0f} GFLOP/s in f32, {:.1f} GB/s. Winograd's algorithm and caches "
      "can exceed them.\n\n",
      device_status(device).description, ceilings.flops_per_second / 1e9,
      ceilings.bytes_per_second / 1e9);
  std::size_t width = 8;
  for (const Spec& spec : specs) width = std::max(width, spec.name().size());
  fmt::print("{:{}} {:>10} {:>9} {:>6} {:>9} {:>6}\n", "workload", width, "ms", "GFLOP/s", "share",
             "GB/s", "share");
  for (const Spec& spec : specs) {
    const Workload workload = make_workload(spec, settings);
    const double time = seconds_of(workload, settings, settings.seconds);
    const double arithmetic = ceilings.flops_per_second * 4 / size_of(spec.dtype());
    fmt::print("{:{}} {:10.3f} {} {}\n", spec.name(), width, 1e3 * time,
               rate_columns(workload.flops, time, arithmetic),
               rate_columns(workload.bytes, time, ceilings.bytes_per_second));
    std::fflush(stdout);
  }
}

}  // namespace

void report(const Settings& settings) {
  const std::vector<Spec> specs = read_specs(settings.workloads, settings.names);
  if (!settings.dump.empty()) {
    if (specs.size() != 1) throw Error("--dump", "needs the name of one workload");
    dump(make_workload(specs.front(), settings), settings.dump);
  } else if (settings.profile) {
    print_profiles(specs, settings);
  } else if (settings.json) {
    print_json(specs, settings);
  } else {
    print_table(specs, settings);
  }
}

}  // namespace bench
