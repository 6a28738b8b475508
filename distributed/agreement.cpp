#include "distributed/agreement.h"

#include <algorithm>

#include "core/fail.h"

namespace spool::detail {
namespace {

/// The call and then its items, each ended by a null.
std::string pack_lines(const char* call, const std::vector<std::string>& items) {
  std::string packed = std::string(call) + '\0';
  for (const std::string& item : items) packed.append(item).push_back('\0');
  return packed;
}

std::vector<std::string> lines_of_rank(const Job& job, int rank, std::string packed) {
  int size = static_cast<int>(packed.size());
  MPI_Bcast(&size, 1, MPI_INT, rank, job.world);
  packed.resize(size);
  MPI_Bcast(packed.data(), size, MPI_CHAR, rank, job.world);
  std::vector<std::string> lines;
  for (std::size_t at = 0; at < packed.size(); at += lines.back().size() + 1) {
    lines.emplace_back(&packed[at]);
  }
  return lines;
}

[[noreturn]] void throw_first_difference(const Job& job, int other, const std::string& packed) {
  const std::vector<std::string> first = lines_of_rank(job, 0, packed);
  const std::vector<std::string> second = lines_of_rank(job, other, packed);
  if (first.front() != second.front()) {
    fail(
        "ProcessGroup",
        "rank 0 has reached {}, but rank {} has reached {}; every rank must make the same calls in "
        "the same order",
        first.front(), other, second.front());
  }
  const auto [in_first, in_second] = std::ranges::mismatch(first, second);
  fail("ProcessGroup",
       "in {}, rank 0 has {} where rank {} has {}; they must be alike on every rank", first.front(),
       in_first == first.end() ? "nothing more" : *in_first, other,
       in_second == second.end() ? "nothing more" : *in_second);
}

}  // namespace

std::string describe_for_ranks(const TensorSpec& spec) {
  return to_string(TensorSpec{spec.shape, spec.dtype}) + (spec.device.is_cpu() ? "" : " on a GPU");
}

double agree(const Job& job, const char* call, const std::vector<std::string>& items,
             double weight) {
  if (!job.uses_mpi()) return weight;
  const auto turn = take_turn(job);
  struct Intent {
    std::size_t hash;
    double weight;
  };
  const std::string packed = pack_lines(call, items);
  const std::vector<Intent> all =
      gather(job.world, Intent{std::hash<std::string>()(packed), weight});
  double total = 0;
  for (int rank = 0; rank < job.ranks; ++rank) {
    if (all[rank].hash != all[0].hash) throw_first_difference(job, rank, packed);
    total += all[rank].weight;
  }
  return total;
}

}  // namespace spool::detail
