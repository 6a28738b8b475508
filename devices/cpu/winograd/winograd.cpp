#include "devices/cpu/winograd/winograd.h"

#include <optional>

#include "devices/cpu/gemm/blocking.h"
#include "devices/cpu/winograd/guard.h"
#include "devices/cpu/winograd/magnitudes.h"
#include "devices/kept_forms.h"

namespace spool::cpu::product {
namespace {

/// One group of a piece, seen from the pass: `inputs` are the channels of operand `a`.
struct Group {
  const Piece& piece;
  const Tiling& tiling;
  int64_t index;
  const kernels::Conv& conv = piece.conv;
  const TileKernels<float>& kernels = *tile_kernels<float>();
  bool is_flipped = conv.pass == kernels::ConvPass::input_grad;
  int64_t inputs = (is_flipped ? conv.out_channels : conv.in_channels) / conv.groups;
  int64_t outputs = (is_flipped ? conv.in_channels : conv.out_channels) / conv.groups;
  WinogradBlocking blocks = choose_winograd_blocking(conv, tiling, inputs, outputs);
  int64_t output_width = round_up(blocks.outputs, kernels.lanes);
  int64_t input_width = round_up(blocks.inputs, kernels.lanes);
  int64_t input_blocks = divide_up(inputs, blocks.inputs);
  int64_t output_blocks = divide_up(outputs, blocks.outputs);

  Images<const float> input_images() const {
    return {static_cast<const float*>(conv.a) + index * inputs, is_flipped ? piece.y : piece.x};
  }
  template <class T>
  Images<T> output_images(T* data) const {
    return {data + index * outputs, is_flipped ? piece.x : piece.y};
  }
  TapMatrices<const float> filter() const {
    const int64_t group_outputs = conv.out_channels / conv.groups;
    const TapMatrices<const float> taps = {
        static_cast<const float*>(conv.b) + index * group_outputs, piece.tap_step_down,
        piece.tap_step_across, conv.out_channels};
    if (!is_flipped) return taps;
    return {taps.at(tiling.down.taps - 1, tiling.across.taps - 1, 0, 0), -taps.step_down,
            -taps.step_across, 1, conv.out_channels};
  }
  FilteredImages filtered_images() const {
    const auto* bias = static_cast<const float*>(conv.bias);
    return {.tiling = tiling,
            .from = input_images(),
            .inputs = inputs,
            .filter = filter(),
            .to = output_images(static_cast<float*>(conv.result)),
            .outputs = outputs,
            .epilogue = {bias ? bias + index * outputs : nullptr, conv.accumulate, conv.relu,
                         static_cast<float>(conv.ceiling)}};
  }
  /// The pixels that tiles first reach, if each took an equal share of the images in order.
  Region<float> share_of(Images<const float> images, int64_t TiledAxis::* extent, Span tiles,
                         Span channels) const {
    const int64_t height = tiling.down.*extent;
    const int64_t width = tiling.across.*extent;
    // Fetching the rows of a strided piece, gaps and all, costs more than it saves.
    if (images.steps.row != width * images.steps.pixel) return {};
    const int64_t pixels = tiling.images * (tiling.depth.*extent) * height * width;
    const double pace = static_cast<double>(pixels) / static_cast<double>(tiling.tiles());
    const int64_t lead = std::min(tiling.down.tile * tiling.down.dilation, height) * width;
    int64_t first = lead + static_cast<int64_t>(pace * static_cast<double>(tiles.first));
    if (first >= pixels) return {};
    const int64_t count =
        std::min(static_cast<int64_t>(pace * static_cast<double>(tiles.count)) + 1, pixels - first);
    const int64_t pixel = take_digit(first, width);
    const int64_t row = take_digit(first, height);
    const int64_t plane = take_digit(first, tiling.depth.*extent);
    return {images.at(first, plane, row, pixel) + channels.first, channels.count, count,
            images.steps.pixel};
  }
  Region<float> input_share(Span tiles, Span channels) const {
    return share_of(input_images(), &TiledAxis::input, tiles, channels);
  }
  Region<float> output_share(const void* data, Span tiles, Span channels) const {
    return share_of(output_images(static_cast<const float*>(data)), &TiledAxis::output, tiles,
                    channels);
  }
  int64_t register_tiles(int64_t rows, int64_t columns) const {
    return tiling.points() * divide_up(rows, kernels.tile_rows(blocks.panel_width)) *
           divide_up(columns, blocks.panel_width);
  }
  int64_t task_work(int64_t tiles, int64_t depth) const {
    constexpr int64_t transforms = 16;
    return tiling.points() * tiles * (depth + transforms) *
           divide_up(blocks.outputs, kernels.lanes);
  }
};

/// The forward pass and the input gradient. At each point, [tiles, inputs] * [inputs, outputs].
class FilterApplication : Group {
 public:
  explicit FilterApplication(const Group& group) : Group(group) {
    if (blocks.shares_filter) {
      const kernels::KeptForms::Key key = {
          "Winograd filter",
          {is_flipped, piece.first_tap, piece.tap_step_down, piece.tap_step_across, conv.groups,
           index, inputs, outputs, tiling.down.taps, tiling.down.tile, tiling.across.taps,
           tiling.across.tile, blocks.inputs, blocks.panel_width}};
      const int64_t floats = input_blocks * tiling.points() * filter_step_;
      filter_ = kernels::find_or_make(conv.kept, key, floats * int64_t{sizeof(float)},
                                      [&](std::byte* form) { share_filter(form); });
    }
    if (blocks.shares_images) {
      share_images(images_.emplace(input_blocks * tiling.points(), tiling.tiles(), input_width));
    }
  }

  void run() const {
    const int64_t tasks = divide_up(tiling.tiles(), blocks.tiles) * output_blocks;
    const FilteredImages pass = filtered_images();
    std::vector<std::vector<Pixel>> drowned(tasks);
    run_tasks(tasks, task_work(blocks.tiles, inputs), [&](int64_t begin, int64_t end) {
      Workspace space(*this);
      for (int64_t task = begin; task < end; ++task) {
        const Span tiles = part_of(tiling.tiles(), blocks.tiles, task / output_blocks);
        const Span columns = part_of(outputs, blocks.outputs, task % output_blocks);
        multiply(space, tiles, columns);
        drowned[task] = space.writer.from_points(space.products.from(0), tiles, columns, pass.to,
                                                 pass.epilogue);
      }
    });
    for (int64_t block = 0; block < output_blocks; ++block) {
      std::vector<Pixel>& pixels = drowned[block];
      for (int64_t task = block + output_blocks; task < tasks; task += output_blocks) {
        pixels.insert(pixels.end(), drowned[task].begin(), drowned[task].end());
      }
      if (!pixels.empty()) fill_pixels(pass, pixels, part_of(outputs, blocks.outputs, block));
    }
  }

 private:
  /// What one thread's tasks use in turn. At most one operand is theirs to transform.
  struct Workspace {
    std::optional<ImageReader> image_reader;
    std::optional<FilterReader> filter_reader;
    std::optional<MatrixStack> operand;
    MatrixStack products;
    ImageWriter writer;

    explicit Workspace(const Group& g)
        : products(g.tiling.points(), g.blocks.tiles, g.output_width),
          writer(g.tiling, g.blocks.tiles, g.output_width, g.blocks.inputs) {
      if (!g.blocks.shares_images) {
        image_reader.emplace(g.tiling, ImageReader::Side::inputs, g.blocks.tiles, g.input_width);
        operand.emplace(g.tiling.points(), g.blocks.tiles, g.input_width);
      } else if (!g.blocks.shares_filter) {
        filter_reader.emplace(g.tiling, g.blocks.inputs, g.blocks.panel_width);
        operand.emplace(g.tiling.across.points(), g.blocks.inputs, g.blocks.panel_width);
      }
    }
  };

  /// In the transformed filter, each point's matrix holds all panels, one below the other.
  PointMatrices panel_of(std::byte* form, int64_t input_block, int64_t panel) const {
    const PointMatrices all = {reinterpret_cast<float*>(form), blocks.panel_width, filter_step_};
    return all.from(input_block * tiling.points(), panel * blocks.inputs);
  }

  void share_filter(std::byte* form) const {
    constexpr int64_t slab_rows = 16;
    const int64_t slabs = divide_up(blocks.inputs, slab_rows);
    const int64_t work = tiling.points() * slab_rows * blocks.panel_width;
    run_tasks(input_blocks * slabs * panels_, work, [&](int64_t begin, int64_t end) {
      FilterReader reader(tiling, slab_rows, blocks.panel_width);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t panel = task % panels_;
        const int64_t block = task / panels_ / slabs;
        const Span depth = part_of(inputs, blocks.inputs, block);
        const Span slab = part_of(depth.count, slab_rows, task / panels_ % slabs);
        if (slab.count <= 0) continue;
        reader.read(filter(), {depth.first + slab.first, slab.count},
                    part_of(outputs, blocks.panel_width, panel));
        for (int64_t row = 0; row < tiling.down.points(); ++row) {
          reader.to_points(
              row, panel_of(form, block, panel).from(row * tiling.across.points(), slab.first));
        }
      }
    });
  }

  void share_images(const MatrixStack& to) const {
    constexpr int64_t slab_tiles = 4;
    const int64_t slabs = divide_up(tiling.tiles(), slab_tiles);
    const int64_t work = tiling.points() * slab_tiles * input_width;
    run_tasks(slabs * input_blocks, work, [&](int64_t begin, int64_t end) {
      const ImageReader reader(tiling, ImageReader::Side::inputs, slab_tiles, input_width);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t block = task % input_blocks;
        const Span tiles = part_of(tiling.tiles(), slab_tiles, task / input_blocks);
        reader.to_points(input_images(), tiles, part_of(inputs, blocks.inputs, block),
                         to.from(block * tiling.points(), tiles.first));
      }
    });
  }

  void multiply(Workspace& space, Span tiles, Span columns) const {
    const int64_t advances = input_blocks * register_tiles(tiles.count, columns.count);
    std::array lookaheads = {
        images_ ? Lookahead()
                : Lookahead(input_share({tiles.end(), tiles.count}, {0, inputs}), advances),
        Lookahead(output_share(conv.result, tiles, columns), advances)};
    // A filter that is not shared comes one row of points at a time.
    const int64_t points = filter_ ? tiling.points() : tiling.across.points();
    const PointMatrices own = space.operand ? space.operand->from(0) : PointMatrices{};
    for (int64_t block = 0; block < input_blocks; ++block) {
      const Span depth = part_of(inputs, blocks.inputs, block);
      const PointMatrices left =
          images_ ? images_->from(block * tiling.points(), tiles.first) : own;
      const PointMatrices right =
          filter_ ? panel_of(filter_->data(), block, columns.first / blocks.panel_width) : own;
      if (space.image_reader) space.image_reader->to_points(input_images(), tiles, depth, left);
      if (space.filter_reader) space.filter_reader->read(filter(), depth, columns);
      for (int64_t point = 0; point < tiling.points(); point += points) {
        if (space.filter_reader) space.filter_reader->to_points(point / points, right);
        multiply_at_points({.points = points,
                            .rows = tiles.count,
                            .columns = round_up(columns.count, kernels.lanes),
                            .depth = depth.count,
                            .left = left.from(point),
                            .right = right,
                            .panel_width = blocks.panel_width,
                            .panel_step = blocks.inputs * blocks.panel_width,
                            .result = space.products.from(point),
                            .accumulate = block > 0,
                            .lookaheads = lookaheads.data()});
      }
    }
  }

  int64_t panels_ = divide_up(outputs, blocks.panel_width);
  int64_t filter_step_ = spaced_out(panels_ * blocks.inputs * blocks.panel_width);
  kernels::KeptForms::Form filter_;
  std::optional<MatrixStack> images_;
};

/// The filter gradient. At each point, transposed [tiles, inputs] * [tiles, outputs].
class FilterGradient : Group {
 public:
  explicit FilterGradient(const Group& group) : Group(group) {}

  void run() const {
    const int64_t chunks = divide_up(tiling.tiles(), blocks.chunk);
    const int64_t lines = tiling.taps() * inputs;
    const int64_t across = tiling.across.taps;
    const TapMatrices<float> result = {static_cast<float*>(conv.result) + index * outputs,
                                       piece.tap_step_down, piece.tap_step_across,
                                       conv.out_channels};
    std::optional<detail::Scratch<float>> partials;
    if (chunks > 1) partials.emplace(chunks * lines * outputs);
    const detail::Scratch<float> swings(chunks * inputs * outputs);

    const int64_t tasks = chunks * input_blocks * output_blocks;
    run_tasks(tasks, task_work(blocks.chunk, blocks.inputs), [&](int64_t begin, int64_t end) {
      Workspace space(*this);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t chunk = task / output_blocks / input_blocks;
        TapMatrices<float> to = result;
        if (partials) {
          to = {partials->data() + chunk * lines * outputs, across * inputs * outputs,
                inputs * outputs, outputs};
        }
        run_task(space, task_at(task), task_at(std::min(task + 1, tasks - 1)), to,
                 {swings.data() + chunk * inputs * outputs, 0, 0, outputs});
      }
    });
    if (partials) add_chunks(chunks, partials->data(), swings.data(), result);
    mend_channels({conv, input_images(), inputs, output_images(static_cast<const float*>(conv.b)),
                   outputs, result},
                  swings.data());
  }

 private:
  struct Task {
    Span tiles;
    Span rows;
    Span columns;
  };

  /// What one thread's tasks use in turn.
  struct Workspace {
    ImageReader x;
    ImageReader dy;
    MatrixStack left;
    MatrixStack right;
    MatrixStack products;
    Span tiles;  ///< With `rows`, what `left` holds. The next task may need the same.
    Span rows;

    explicit Workspace(const Group& g)
        : x(g.tiling, ImageReader::Side::inputs, g.blocks.tiles, g.input_width),
          dy(g.tiling, ImageReader::Side::outputs, g.blocks.tiles, g.output_width),
          left(g.tiling.points(), g.blocks.tiles, g.input_width),
          right(g.tiling.points(), g.blocks.tiles, g.output_width),
          products(g.tiling.across.points(), g.blocks.inputs, g.output_width) {}
  };

  Task task_at(int64_t task) const {
    const Span columns = part_of(outputs, blocks.outputs, take_digit(task, output_blocks));
    const Span rows = part_of(inputs, blocks.inputs, take_digit(task, input_blocks));
    return {part_of(tiling.tiles(), blocks.chunk, task), rows, columns};
  }

  /// Adds the chunks' sums and swings to those of the first, in order, and moves the sums out.
  void add_chunks(int64_t chunks, float* sums, float* swings,
                  const TapMatrices<float>& result) const {
    // As many streams as the prefetchers follow.
    constexpr int64_t together = 8;
    const int64_t lines = tiling.taps() * inputs;
    run_tasks(lines + inputs, chunks * outputs * 2, [&](int64_t begin, int64_t end) {
      const int64_t middle = std::clamp(lines, begin, end);
      float* const first = sums + std::min(begin, lines) * outputs;
      for (int64_t chunk = 1; chunk < chunks; chunk += together) {
        kernels.sum_rows(first + chunk * lines * outputs, std::min(together, chunks - chunk),
                         lines * outputs, (middle - begin) * outputs, first, {.accumulate = true});
      }
      for (int64_t line = begin; line < middle; ++line) {
        const int64_t tap = line / inputs;
        std::copy_n(
            sums + line * outputs, outputs,
            result.at(tap / tiling.across.taps, tap % tiling.across.taps, line % inputs, 0));
      }
      for (int64_t chunk = 1; chunk < chunks && middle < end; ++chunk) {
        float* const total = swings + (middle - lines) * outputs;
        magnitude_kernels().add_swings(total + chunk * inputs * outputs, (end - middle) * outputs,
                                       total);
      }
    });
  }

  void run_task(Workspace& space, const Task& task, const Task& following,
                const TapMatrices<float>& to, const TapMatrices<float>& swings) const {
    const auto& [chunk, rows, columns] = task;
    const int64_t points = tiling.across.points();
    const int64_t width = round_up(columns.count, kernels.lanes);
    const PointMatrices products = {space.products.from(0).data, width,
                                    space.products.from(0).point_step};
    FilterWriter writer(tiling, rows.count, width);

    for (int64_t first = chunk.first; first < chunk.end(); first += blocks.tiles) {
      const Span tiles = {first, std::min(blocks.tiles, chunk.end() - first)};
      if (tiles != space.tiles || rows != space.rows)
        space.x.to_points(input_images(), tiles, rows, space.left.from(0));
      space.tiles = tiles;
      space.rows = rows;
      space.dy.to_points(output_images(static_cast<const float*>(conv.b)), tiles, columns,
                         space.right.from(0));
      const bool is_last = tiles.end() == chunk.end();
      const Task& next = is_last ? following : task;
      const Span next_tiles = {is_last ? next.tiles.first : tiles.end(), blocks.tiles};
      const int64_t advances = register_tiles(rows.count, width);
      std::array lookaheads = {Lookahead(input_share(next_tiles, next.rows), advances),
                               Lookahead(output_share(conv.b, next_tiles, next.columns), advances)};
      for (int64_t row = 0; row < tiling.down.points(); ++row) {
        multiply_at_points({.points = points,
                            .rows = rows.count,
                            .columns = width,
                            .depth = tiles.count,
                            .left = space.left.from(row * points),
                            .left_is_transposed = true,
                            .right = space.right.from(row * points),
                            .panel_width = blocks.panel_width,
                            .panel_step = blocks.panel_width,
                            .result = products,
                            .lookaheads = lookaheads.data()});
        writer.from_points(row, products, first > chunk.first);
      }
    }
    writer.write(to, swings, rows.first, columns);
  }
};

}  // namespace

bool filter_suits_winograd(const kernels::Conv& conv, const std::vector<Piece>& pieces) {
  const auto suits = [&] {
    if (has_wild_filter(conv)) return false;
    for (const Piece& piece : pieces) {
      const Tiling any = Tiling::of(piece.conv, 1, 1);
      for (int64_t index = 0; index < conv.groups; ++index) {
        if (hides_outliers(Group{piece, any, index}.filtered_images())) return false;
      }
    }
    return true;
  };
  if (!conv.kept) return suits();
  const auto& [depth, height, width] = conv.window.axes;
  const kernels::KeptForms::Key key = {
      "suits Winograd",
      {static_cast<int64_t>(conv.pass), conv.in_channels, conv.out_channels, conv.groups,
       depth.size, height.size, height.stride, width.size, width.stride}};
  const auto judge = [&](std::byte* verdict) { *verdict = std::byte{suits()}; };
  return *conv.kept->find(key, 1, judge)->data() != std::byte{};
}

void convolve_by_winograd(const Piece& piece, const Tiling& tiling) {
  const kernels::Conv& conv = piece.conv;
  parallel_for(conv.groups, 1, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const Group group = {piece, tiling, index};
      if (conv.pass == kernels::ConvPass::filter_grad) {
        FilterGradient(group).run();
      } else {
        FilterApplication(group).run();
      }
    }
  });
}

bool convolve_folded(const kernels::Conv& conv, const Tiling& tiling) {
  kernels::Conv cells = folded(conv);
  const kernels::ConvCounts counts(cells);
  const auto& [depth, height, width] = conv.window.axes;
  const kernels::KeptForms::Key key = {"folded filter",
                                       {counts.filter, conv.in_channels, conv.out_channels,
                                        height.size, height.stride, width.size, width.stride}};
  const kernels::KeptForms::Form filter = kernels::find_or_make(
      conv.kept, key, counts.filter * int64_t{sizeof(float)},
      [&](std::byte* form) { fold_filter(conv, reinterpret_cast<float*>(form)); });
  const detail::Scratch<float> images(counts.a);
  cells.a = images.data();
  cells.b = filter->data();
  const std::vector<Piece> pieces = pieces_of(cells);
  if (!filter_suits_winograd(cells, pieces) || !fold_images(conv, images.data())) return false;
  convolve_by_winograd(pieces.front(), tiling);
  return true;
}

}  // namespace spool::cpu::product
