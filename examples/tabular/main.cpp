// Learns to predict one column of a CSV file from the others. See docs/tables.md.
#include <CLI/CLI.hpp>
#include <cstdio>
#include <filesystem>

#include "model.h"

namespace tabular {
namespace {

namespace fs = std::filesystem;

struct Flags {
  std::string path;
  std::string target;
  std::string apply;
  std::string output;
  CsvOptions csv;
  int64_t epochs = 30;
  uint64_t seed = 0;
};

Table load_finite(const std::string& path, const CsvOptions& options) {
  Table table = load_csv(path, options);
  for (const std::string& name : table.names()) {
    if (!any(abs(table.column(name)) > 1e100).item<bool>()) continue;
    throw Error(path, "'" + name + "' has an infinite or huge value; list it in --missing");
  }
  return table;
}

Table rows_of(const Table& table, const Tensor& rows) {
  return {table.names(), take(table.values(), rows), table.codes()};
}

/// Those that have a target, shuffled: four fifths to train on, and the rest to hold out.
std::vector<Tensor> split_rows(const Tensor& targets, const Flags& flags) {
  std::vector<int64_t> rows;
  for (const int64_t row :
       Generator(flags.seed).permutation(targets.numel()).to_vector<int64_t>()) {
    if (!std::isnan(targets.values<double>()[row])) rows.push_back(row);
  }
  const int64_t count = std::ssize(rows);
  if (count < 5) throw Error(flags.path, "needs 5 or more rows that have '" + flags.target + "'");
  return split_sizes(tensor(rows), {count - count / 5, count / 5});
}

void train(const Model& model, const ParameterStore& store, const Batch& data, const Flags& flags) {
  const int64_t batch_size = std::clamp<int64_t>(data.targets.dim(0) / 16, 8, 256);
  DataLoader loader(data, {.batch_size = batch_size, .shuffle = true, .seed = flags.seed});
  const int64_t steps = flags.epochs * loader.batches_per_epoch();
  AdamW optimizer({.learning_rate = 3e-3, .schedule = cosine_decay(steps)});
  ProgressBar progress(steps, {.unit = "rows"});
  for (int64_t step = 0; step < steps; ++step) {
    const Batch batch = loader.next();
    Tape tape(store.trainable());
    const Tensor y = model(batch, Mode::train);
    const Tensor loss = batch.targets.dtype() == DType::i64 ? cross_entropy(y, batch.targets)
                                                            : mse_loss(flatten(y), batch.targets);
    optimizer.step(tape.gradient(loss));
    progress.advance(y.dim(0), loss);
  }
}

/// Beside what a guess that ignores the other columns would score.
void report(const Tensor& predicted, const Tensor& actual, const Tensor& trained_on,
            int64_t classes) {
  std::printf("held out %s rows: ", std::to_string(actual.numel()).c_str());
  if (classes > 0) {
    const auto accuracy = [&](const Tensor& guess) {
      return mean(cast(equal(guess, actual), DType::f64)).item();
    };
    const Tensor counts = sum(one_hot(cast(trained_on, DType::i64), classes), {0});
    std::printf("accuracy %.4f; the commonest class gives %.4f\n", accuracy(predicted),
                accuracy(cast(argmax(counts, 0), DType::f64)));
  } else {
    const auto rms = [&](const Tensor& guess) { return sqrt(mean(square(guess - actual))).item(); };
    std::printf("mean absolute error %.6g, RMS error %.6g; the mean gives RMS error %.6g\n",
                mean(abs(predicted - actual)).item(), rms(predicted), rms(mean(trained_on)));
  }
}

void prepare_output(Flags& flags) {
  if (flags.output.empty()) {
    fs::create_directories("runs/tabular");
    flags.output = "runs/tabular/predictions.csv";
  }
  for (const std::string& input : {flags.path, flags.apply}) {
    if (std::error_code absent; fs::equivalent(input, flags.output, absent)) {
      throw Error(flags.output, "it is an input too; choose another --output");
    }
  }
  check_writable(flags.output);
}

void run(Flags flags) {
  prepare_output(flags);
  const Table table = load_finite(flags.path, flags.csv);
  const Table target = table.select({flags.target});
  const std::string name = target.names()[0];
  std::vector<std::string> others = table.names();
  std::erase(others, name);
  if (others.empty()) throw Error(flags.path, "has no other column to predict '" + name + "' from");
  const Table features = table.select(others);
  CsvOptions again = flags.csv;
  again.columns = others;
  again.codes = features.codes();
  again.ignore = again.categories = {};
  again.unknown_as_missing = true;
  again.max_rows.reset();
  const Table asked = flags.apply.empty() ? features : load_finite(flags.apply, again);

  const Tensor targets = target.column(name);
  const std::vector<Tensor> rows = split_rows(targets, flags);
  const Tensor known = take(targets, rows[0]);
  const Scale scale(known);
  const int64_t classes = target.codes().empty() ? 0 : std::ssize(target.codes().at(name));
  const ParameterStore store({.seed = flags.seed});
  const Table training = rows_of(features, rows[0]);
  const Model model(store.root(), training, std::max<int64_t>(classes, 1));
  Batch data = model.encode(training);
  data.targets = classes > 0 ? cast(known, DType::i64) : scale.standardized(known);
  train(model, store, data, flags);

  const auto predict = [&](const Table& from) {
    std::vector<Tensor> parts;
    for (const Batch& batch : DataLoader(model.encode(from), {.batch_size = 4096})) {
      const Tensor y = cast(model(batch, Mode::eval), DType::f64);
      parts.push_back(classes > 0 ? cast(argmax(y, 1), DType::f64)
                                  : flatten(y) * scale.spread + scale.center);
    }
    return concat(parts, 0);
  };
  report(predict(rows_of(features, rows[1])), take(targets, rows[1]), known, classes);

  std::vector<std::string> names = {"row", "predicted"};
  std::vector<Tensor> columns = {arange(asked.rows(), {.dtype = DType::f64}) + 1, predict(asked)};
  if (flags.apply.empty()) {
    const TensorOptions f64{.dtype = DType::f64};
    names.insert(names.end(), {"actual", "held_out"});
    columns.insert(columns.end(), {targets, scatter_add(zeros(table.rows(), f64), rows[1],
                                                        ones(rows[1].shape(), f64))});
  }
  CategoryCodes codes;
  if (classes > 0) codes["predicted"] = target.codes().at(name);
  if (classes > 0 && flags.apply.empty()) codes["actual"] = codes["predicted"];
  save_csv(flags.output, {names, stack(columns, 1), codes});
  std::printf("saved %s\n", flags.output.c_str());
}

}  // namespace
}  // namespace tabular

int main(int argc, char** argv) try {
  CLI::App app("Learns to predict one column of a CSV file from the others.");
  tabular::Flags flags;
  spool::CsvOptions& csv = flags.csv;
  app.add_option("file", flags.path, "The CSV file")->required();
  app.add_option("--predict", flags.target, "The column; a class if it is in --categories")
      ->required();
  app.add_option("--categories", csv.categories, "Columns of labels")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_option("--ignore", csv.ignore, "Columns to leave out")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_option("--apply", flags.apply, "Another file to predict for, in place of the first");
  app.add_option("--output", flags.output, "By default runs/tabular/predictions.csv");
  app.add_option("--epochs", flags.epochs)->capture_default_str()->check(CLI::Range(1, 1'000'000));
  app.add_option("--seed", flags.seed, "For the split, the weights and the order");
  app.option_defaults()->group("For a file that is refused without them");
  app.add_option_function<std::vector<std::string>>(
         "--missing",
         [&](const auto& words) {
           csv.missing.insert(csv.missing.end(), words.begin(), words.end());
         },
         "Further words for a missing value")
      ->allow_extra_args(false);
  app.add_option_function<char>("--separator", [&](char letter) { csv.separator = letter; })
      ->transform([](const std::string& text) { return text == "\\t" ? "\t" : text; });
  app.add_option_function<char>("--decimal", [&](char mark) { csv.decimal = mark; });
  app.add_option("--header", csv.header, "true or false");
  app.add_option("--merge-similar-labels,--merge_similar_labels", csv.merge_similar_labels,
                 "true or false");
  app.add_option("--encoding", csv.encoding);
  app.add_option("--quotes", csv.quotes, "true or false");
  app.add_option("--skip-rows,--skip_rows", csv.skip_rows);
  app.add_option("--max-rows,--max_rows", csv.max_rows);
  CLI11_PARSE(app, argc, argv);
  tabular::run(flags);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
