#include "graph/blocks/run_blocks.h"

#include <algorithm>
#include <unordered_set>

#include "devices/cpu/parallel.h"
#include "devices/cpu/upcoming.h"
#include "graph/blocks/merge.h"
#include "graph/rewrite/norm_parts.h"

namespace spool::graph {
namespace {

using detail::ForwardAccess;

class BlockRun {
 public:
  BlockRun(Graph& graph, const BlockLayout& layout)
      : layout_(layout), buffers_(layout.buffers.size()) {
    for (const int op : layout.ops) {
      Node& node = graph.nodes[op];
      turns_.push_back({&node, operands_.size()});
      for (const auto operands : {node.inputs, node.outputs}) {
        for (const Tensor& x : operands) operands_.push_back(&x);
      }
      // Every block of a product packs the same weights.
      if (!node.kept && node.type->row_rule(node.op, node.inputs).whole_inputs == 0b10) {
        node.kept = std::make_shared<kernels::KeptForms>(detail::byte_size(node.inputs[1].spec()));
      }
    }
  }

  /// Those that the group reads from memory, or those that it leaves there.
  std::vector<Tensor> tensors(bool are_results) const {
    std::vector<Tensor> found;
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      const BlockLayout::Place& place = layout_.places[i];
      if (are_results ? place.is_result
                      : place.buffer == BlockLayout::none && operands_[i]->defined()) {
        found.push_back(*operands_[i]);
      }
    }
    return found;
  }

  void run() {
    std::unordered_set<const std::byte*> seen;
    for (auto& [node, first, touches] : turns_) {
      while (addresses_.size() < first + node->inputs.size() + node->outputs.size()) {
        const Address& address = addresses_.emplace_back(address_of(addresses_.size()));
        if (address.step > 0 && seen.insert(address.base).second) first_touches_.push_back(address);
      }
      touches = first_touches_.size();
    }
    cpu::parallel_for(layout_.blocks(), 1,
                      [&](int64_t begin, int64_t end) { run_range(begin, end); });
    for (const auto& [node, first, touches] : turns_) {
      finish(*node,
             std::span(layout_.places).subspan(first + node->inputs.size(), node->outputs.size()));
    }
  }

 private:
  using Buffer = BlockLayout::Buffer;

  struct Turn {
    Node* node;
    std::size_t first_operand;
    std::size_t first_touches = 0;  ///< How many it and those before it have.
  };
  /// Block b of an operand lies at base + offset + b * step, with a thread's scratch for a null
  /// base.
  struct Address {
    const std::byte* base;
    int64_t offset = 0;
    int64_t step = 0;
  };

  Address address_of(std::size_t index) {
    const Tensor& x = *operands_[index];
    const BlockLayout::Place& place = layout_.places[index];
    const auto start = [](const Tensor& tensor) {
      return static_cast<const std::byte*>(TensorAccess::data(tensor));
    };
    const int64_t bytes = detail::byte_size(TensorAccess::remembered_spec(x));
    const int64_t step = place.has_rows ? bytes / layout_.rows * layout_.block_rows : 0;
    if (place.buffer == BlockLayout::none) return {start(x), 0, step};
    const Buffer& buffer = layout_.buffers[place.buffer];
    if (buffer.kind == Buffer::scratch) return {nullptr, buffer.offset};
    Tensor& memory = buffers_[place.buffer];
    if (buffer.donor != BlockLayout::none) memory = *operands_[buffer.donor];
    if (!memory.defined()) {
      memory = TensorAccess::allocate(
          {buffer.kind == Buffer::partial ? layout_.blocks() : 1, x.numel()}, x.dtype());
    }
    return {start(memory), 0, buffer.kind == Buffer::partial ? bytes : step};
  }

  TensorSpec block_spec(std::size_t index, int64_t rows) const {
    TensorSpec spec = TensorAccess::remembered_spec(*operands_[index]);
    if (!layout_.places[index].has_rows) {
      if (layout_.is_flat) spec.shape = {};
      return spec;
    }
    Ints dims = layout_.is_flat ? Ints(0) : Ints(spec.shape);
    dims[0] = rows;
    spec.shape = dims;
    return spec;
  }

  void run_range(int64_t begin, int64_t end) const {
    const cpu::WorkingAlone alone;
    cpu::Upcoming upcoming;
    for (int64_t block = begin; block < end; ++block) {
      for (const Address& first : first_touches_) {
        upcoming.append({first.base + block * first.step, static_cast<std::size_t>(first.step)});
      }
    }
    const detail::ScopedValue told(cpu::Upcoming::of_this_thread(), &upcoming);
    const detail::Scratch<std::byte> scratch(layout_.scratch_bytes);
    const Tensor window =
        TensorAccess::borrow(scratch.data(), 0, DType::u8, detail::host_memory(), {});
    std::vector<Tensor> views(operands_.size(), window);
    std::vector<TensorSpec> specs(operands_.size());
    for (int64_t block = begin; block < end; ++block) {
      for (std::size_t i = 0; i < views.size(); ++i) {
        if (block == begin || block + 1 == layout_.blocks()) {
          TensorAccess::respecify(views[i], specs[i] = block_spec(i, layout_.rows_of(block)));
        }
        const auto [base, offset, step] = addresses_[i];
        TensorAccess::aim(views[i], (base ? base : scratch.data()) + offset + block * step);
      }
      for (const auto& [node, first, touches] : turns_) {
        upcoming.skip_to((block - begin) * first_touches_.size() + touches);
        const std::size_t output = first + node->inputs.size();
        const std::size_t outputs = node->outputs.size();
        Forward call = ForwardAccess::make(*node->type, {&views[first], output - first},
                                           {&specs[output], outputs}, {&views[output], outputs}, 0,
                                           node->kept.get());
        ForwardAccess::entrust_outputs(call);
        node->type->forward(node->op, call);
      }
    }
  }

  void finish(Node& node, std::span<const BlockLayout::Place> places) {
    std::vector<Tensor> partials;
    for (std::size_t i = 0; i < places.size(); ++i) {
      if (!places[i].is_result) continue;
      if (places[i].has_rows) {
        TensorAccess::fulfil(node.outputs[i], buffers_[places[i].buffer]);
      } else {
        partials.push_back(std::move(buffers_[places[i].buffer]));
      }
    }
    if (partials.empty()) return;
    const std::vector<Tensor> merged = merge(node, layout_, partials);
    auto next = merged.begin();
    for (const Tensor& y : node.outputs) {
      if (y.defined() && next != merged.end()) TensorAccess::fulfil(y, *next++);
    }
  }

  const BlockLayout& layout_;
  std::vector<Turn> turns_;
  std::vector<const Tensor*> operands_;  ///< In the order of the layout's places.
  std::vector<Address> addresses_;
  std::vector<Address> first_touches_;  ///< Of the memory that each block has for itself.
  std::vector<Tensor> buffers_;
};

}  // namespace

void run_blocks(Graph& graph, const BlockLayout& layout) {
  const bool must_run_whole = std::ranges::any_of(layout.ops, [&](int op) {
    return graph.nodes[op].as<NormInputGradOp>() &&
           !NormInputGradOp::has_finite_sums(graph.nodes[op].inputs);
  });
  if (!must_run_whole) {
    BlockRun blocks(graph, layout);
    OpType type = *graph.nodes[layout.ops[0]].type;
    type.name = layout.name.c_str();
    const bool is_observed = detail::this_thread().observer != nullptr;
    const std::vector<Tensor> inputs = is_observed ? blocks.tensors(false) : std::vector<Tensor>();
    const std::vector<Tensor> results = is_observed ? blocks.tensors(true) : std::vector<Tensor>();
    detail::run_as_forward({type, nullptr, Device::cpu(), inputs, results}, [&] { blocks.run(); });
  }
  for (const int op : layout.ops) {
    Node& node = graph.nodes[op];
    if (must_run_whole ||
        (may_run_again(*node.type) && !TensorAccess::is_ready(node.outputs.back())))
      graph.run(node);
    Graph::drop(node);
  }
}

}  // namespace spool::graph
