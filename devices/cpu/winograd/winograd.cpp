#include "devices/cpu/winograd/winograd.h"

#include <optional>

#include "devices/cpu/gemm/blocking.h"
#include "devices/cpu/winograd/guard.h"
#include "devices/cpu/winograd/magnitudes.h"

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
            .epilogue = {bias ? bias + index * outputs : nullptr, conv.accumulate, conv.relu}};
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
  int64_t task_work(int64_t tiles, int64_t depth) const {
    return tiling.points() * tiles * depth * divide_up(blocks.outputs, kernels.lanes);
  }
};

/// The forward pass and the input gradient. At each point, [tiles, inputs] * [inputs, outputs].
class FilterApplication : Group {
 public:
  explicit FilterApplication(const Group& group) : Group(group) {}

  void run() const {
    if (blocks.shares_filter) {
      share_filter();
    } else {
      share_images();
    }
    const int64_t tasks = divide_up(tiling.tiles(), blocks.tiles) * output_blocks;
    const FilteredImages pass = filtered_images();
    std::vector<std::vector<Pixel>> drowned(tasks);
    run_tasks(tasks, task_work(blocks.tiles, inputs), [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        drowned[task] = run_task(pass, part_of(tiling.tiles(), blocks.tiles, task / output_blocks),
                                 part_of(outputs, blocks.outputs, task % output_blocks));
      }
    });
    for (int64_t block = 0; block < output_blocks; ++block) {
      std::vector<Pixel>& pixels = drowned[block];
      for (int64_t task = block + output_blocks; task < tasks; task += output_blocks) {
        pixels.insert(pixels.end(), drowned[task].begin(), drowned[task].end());
      }
      fill_pixels(pass, pixels, part_of(outputs, blocks.outputs, block));
    }
  }

 private:
  /// Where the shared operand keeps a row of points for a block of inputs.
  PointMatrices shared(int64_t input_block, int64_t point_row, int64_t row) const {
    return shared_.from(input_block * tiling.points() + point_row * tiling.across.points(), row);
  }

  /// A matrix holds all panels, one below the other.
  void share_filter() const {
    constexpr int64_t slab_rows = 32;
    const int64_t panels = divide_up(outputs, panel_width_);
    const int64_t slabs = divide_up(blocks.inputs, slab_rows);
    const int64_t work = tiling.points() * slab_rows * panel_width_;
    run_tasks(input_blocks * slabs * panels, work, [&](int64_t begin, int64_t end) {
      FilterReader reader(tiling, slab_rows, panel_width_);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t panel = task % panels;
        const int64_t block = task / panels / slabs;
        const Span depth = part_of(inputs, blocks.inputs, block);
        const Span slab = part_of(depth.count, slab_rows, task / panels % slabs);
        if (slab.count <= 0) continue;
        reader.read(filter(), {depth.first + slab.first, slab.count},
                    part_of(outputs, panel_width_, panel));
        for (int64_t row = 0; row < tiling.down.points(); ++row) {
          reader.to_points(row, shared(block, row, panel * blocks.inputs + slab.first));
        }
      }
    });
  }

  void share_images() const {
    constexpr int64_t slab_tiles = 4;
    const int64_t slabs = divide_up(tiling.tiles(), slab_tiles);
    const int64_t work = tiling.points() * slab_tiles * input_width;
    run_tasks(slabs * input_blocks, work, [&](int64_t begin, int64_t end) {
      ImageReader reader(tiling, ImageReader::Side::inputs, slab_tiles, input_width);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t block = task % input_blocks;
        const Span tiles = part_of(tiling.tiles(), slab_tiles, task / input_blocks);
        reader.read(input_images(), tiles, part_of(inputs, blocks.inputs, block));
        for (int64_t row = 0; row < tiling.down.points(); ++row) {
          reader.to_points(row, shared(block, row, tiles.first));
        }
      }
    });
  }

  /// Returns the pixels that it left out.
  std::vector<Pixel> run_task(const FilteredImages& pass, Span tiles, Span columns) const {
    const int64_t points = tiling.across.points();
    const int64_t width = round_up(columns.count, kernels.lanes);
    std::optional<ImageReader> image_reader;
    std::optional<FilterReader> filter_reader;
    if (blocks.shares_filter) {
      image_reader.emplace(tiling, ImageReader::Side::inputs, blocks.tiles, input_width);
    } else {
      filter_reader.emplace(tiling, blocks.inputs, panel_width_);
    }
    const MatrixStack own = image_reader ? MatrixStack(points, blocks.tiles, input_width)
                                         : MatrixStack(points, blocks.inputs, panel_width_);
    const MatrixStack products(points, blocks.tiles, width);
    ImageWriter writer(tiling, tiles, columns, width, blocks.inputs);
    const Steps result_rows(tiles.count, width);
    const int64_t advances = input_blocks * tiling.points() *
                             kernels.advances(tiles.count, width, blocks.inputs, panel_width_);
    std::array lookaheads = {
        image_reader ? Lookahead(input_share({tiles.end(), tiles.count}, {0, inputs}), advances)
                     : Lookahead(),
        Lookahead(output_share(conv.result, tiles, columns), advances)};

    for (int64_t block = 0; block < input_blocks; ++block) {
      const Span depth = part_of(inputs, blocks.inputs, block);
      if (image_reader) image_reader->read(input_images(), tiles, depth);
      if (filter_reader) filter_reader->read(filter(), depth, columns);
      for (int64_t row = 0; row < tiling.down.points(); ++row) {
        PointMatrices left = own.from(0);
        PointMatrices right = own.from(0);
        if (image_reader) {
          image_reader->to_points(row, left);
          right = shared(block, row, columns.first / panel_width_ * blocks.inputs);
        } else if (filter_reader) {
          filter_reader->to_points(row, right);
          left = shared(block, row, tiles.first);
        }
        for (int64_t point = 0; point < points; ++point) {
          kernels.multiply(
              {.rows = tiles.count,
               .columns = width,
               .depth = depth.count,
               .left = {left.at(point), left_rows_.data(), left_columns_.data(), true},
               .right = {right.at(point), panel_width_, panel_width_, blocks.inputs * panel_width_},
               .result = products.from(point).data,
               .result_rows = result_rows.data(),
               .lookaheads = lookaheads.data()});
        }
        writer.from_points(row, products.from(0), block > 0);
      }
    }
    return writer.write(pass.to, pass.epilogue);
  }

  int64_t panel_width_ = blocks.panel_width;
  Steps left_rows_{blocks.tiles, input_width};
  Steps left_columns_{blocks.inputs, 1};
  MatrixStack shared_{
      input_blocks * tiling.points(),
      blocks.shares_filter ? divide_up(outputs, panel_width_) * blocks.inputs : tiling.tiles(),
      blocks.shares_filter ? panel_width_ : input_width};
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
      for (int64_t task = begin; task < end; ++task) {
        const int64_t chunk = task / output_blocks / input_blocks;
        const Span rows = part_of(inputs, blocks.inputs, task / output_blocks % input_blocks);
        const Span columns = part_of(outputs, blocks.outputs, task % output_blocks);
        TapMatrices<float> to = result;
        if (partials) {
          to = {partials->data() + chunk * lines * outputs, across * inputs * outputs,
                inputs * outputs, outputs};
        }
        run_task(part_of(tiling.tiles(), blocks.chunk, chunk), rows, columns, to,
                 {swings.data() + chunk * inputs * outputs, 0, 0, outputs});
      }
    });
    run_tasks(partials ? inputs : 0, chunks * tiling.taps() * divide_up(outputs, 4),
              [&](int64_t begin, int64_t end) {
                for (int64_t tap = 0; tap < tiling.taps(); ++tap) {
                  for (int64_t row = begin; row < end; ++row) {
                    kernels.sum_rows(partials->data() + (tap * inputs + row) * outputs, chunks,
                                     lines * outputs, outputs,
                                     result.at(tap / across, tap % across, row, 0), {});
                  }
                }
                float* const total = swings.data() + begin * outputs;
                for (int64_t chunk = 1; chunk < chunks; ++chunk) {
                  magnitude_kernels().add_swings(total + chunk * inputs * outputs,
                                                 (end - begin) * outputs, total);
                }
              });
    mend_channels({conv, input_images(), inputs, output_images(static_cast<const float*>(conv.b)),
                   outputs, result},
                  swings.data());
  }

 private:
  /// Rows that lie a power of two apart would crowd a tile's column into a few of the cache's sets.
  static int64_t spaced(int64_t width) { return width % 64 == 0 ? width + 16 : width; }

  void run_task(Span chunk, Span rows, Span columns, const TapMatrices<float>& to,
                const TapMatrices<float>& swings) const {
    const int64_t points = tiling.across.points();
    const int64_t width = round_up(columns.count, kernels.lanes);
    const int64_t panel_width = blocks.panel_width;
    ImageReader x(tiling, ImageReader::Side::inputs, blocks.tiles, input_width);
    ImageReader dy(tiling, ImageReader::Side::outputs, blocks.tiles, width);
    const MatrixStack left(points, blocks.tiles, spaced(input_width));
    const MatrixStack right(points, blocks.tiles, spaced(width));
    const MatrixStack products(points, rows.count, width);
    FilterWriter writer(tiling, rows.count, width);
    const Steps result_rows(rows.count, width);

    for (int64_t first = chunk.first; first < chunk.end(); first += blocks.tiles) {
      const Span tiles = {first, std::min(blocks.tiles, chunk.end() - first)};
      x.read(input_images(), tiles, rows);
      dy.read(output_images(static_cast<const float*>(conv.b)), tiles, columns);
      // After a chunk comes the next only if no other task shares this one.
      const bool goes_on = tiles.end() < chunk.end() || input_blocks * output_blocks == 1;
      const Span next = {tiles.end(), goes_on ? tiles.count : 0};
      const int64_t advances =
          tiling.points() * kernels.advances(rows.count, width, tiles.count, panel_width);
      std::array lookaheads = {Lookahead(input_share(next, rows), advances),
                               Lookahead(output_share(conv.b, next, columns), advances)};
      for (int64_t row = 0; row < tiling.down.points(); ++row) {
        x.to_points(row, left.from(0));
        dy.to_points(row, right.from(0));
        for (int64_t point = 0; point < points; ++point) {
          kernels.multiply(
              {.rows = rows.count,
               .columns = width,
               .depth = tiles.count,
               .left = {left.from(point).data, left_rows_.data(), left_columns_.data()},
               .right = {right.from(point).data, panel_width, spaced(width), panel_width},
               .result = products.from(point).data,
               .result_rows = result_rows.data(),
               .lookaheads = lookaheads.data()});
        }
        writer.from_points(row, products.from(0), first > chunk.first);
      }
    }
    writer.write(to, swings, rows.first, columns);
  }

  Steps left_rows_{blocks.inputs, 1};
  Steps left_columns_{blocks.tiles, spaced(input_width)};
};

}  // namespace

bool filter_hides_outliers(const Piece& piece, const Tiling& tiling) {
  for (int64_t index = 0; index < piece.conv.groups; ++index) {
    if (hides_outliers(Group{piece, tiling, index}.filtered_images())) return true;
  }
  return false;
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

}  // namespace spool::cpu::product
