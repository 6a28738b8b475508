#include "io/disk/atomic_file.h"

#include <fcntl.h>
#include <spool/writable.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <functional>
#include <thread>

#include "tests/io/samples.h"

namespace spool::testing {
namespace {

namespace fs = std::filesystem;
using detail::write_atomically;

/// While it exists, a write past 64 KiB raises a signal that goes to `handler`, and then fails.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(void (*handler)(int)) : old_handler_(std::signal(SIGXFSZ, handler)) {
    getrlimit(RLIMIT_FSIZE, &old_limit_);
    const rlimit limit = {64 << 10, old_limit_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &old_limit_);
    std::signal(SIGXFSZ, old_handler_);
  }

 private:
  void (*old_handler_)(int);
  rlimit old_limit_ = {};
};

fs::file_time_type a_day_ago() { return fs::file_time_type::clock::now() - std::chrono::days(1); }

int64_t count_files(const TemporaryFolder& folder) {
  return std::distance(fs::directory_iterator(folder.path()), {});
}

TEST_CASE("atomic file: a failed write is reported and leaves only the old file") {
  const TemporaryFile file;
  const Tensor x = random_tensor({100'000}, 1);
  write_atomically(file.path, "old");
  const auto limited = [](detail::FunctionRef<void()> save) {
    const FileSizeLimit limit(SIG_IGN);
    save();
  };
  CHECK_REFUSED(limited([&] { save_npy(file.path, x); }), file.path, "too large");
  CHECK_REFUSED(limited([&] { save_npz(file.path, {{"x", x}}); }), file.path, "too large");
  CHECK_REFUSED(limited([&] { save_safetensors(file.path, {{"x", x}}); }), file.path, "too large");
  CHECK(read_file(file.path) == "old");
  CHECK(count_files(file.folder) == 1);
}

TEST_CASE("atomic file: processes killed while they write leave the old file, and no pile") {
  const TemporaryFile file;
  const Tensor x = random_tensor({100'000}, 1);
  save_safetensors(file.path, samples());
  for (int kills = 0; kills < 5; ++kills) {
    const pid_t child = fork();
    if (child == 0) {
      const FileSizeLimit limit([](int) { std::raise(SIGKILL); });
      save_safetensors(kills == 0 ? file.path : file.folder / std::to_string(kills), {{"x", x}});
      _exit(0);
    }
    int status = 0;
    REQUIRE(waitpid(child, &status, 0) == child);
    CHECK(WIFSIGNALED(status));
    CHECK(count_files(file.folder) == 2);
  }
  check_same_tensors(load_safetensors(file.path), samples());
  save_npy(file.path, x);
  CHECK(count_files(file.folder) == 1);
}

TEST_CASE("atomic file: a save that another process has paused in is left alone") {
  const TemporaryFolder folder;
  const pid_t child = fork();
  if (child == 0) {
    detail::AtomicFile slow(folder / "slow");
    slow.write("late");
    std::raise(SIGSTOP);
    slow.commit();
    _exit(0);
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, WUNTRACED) == child);
  fs::last_write_time(fs::directory_iterator(folder.path())->path(), a_day_ago());
  write_atomically(folder / "quick", "early");
  kill(child, SIGCONT);
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(read_file(folder / "slow") == "late");
}

TEST_CASE("atomic file: threads that save into one folder do not disturb each other") {
  const TemporaryFolder folder;
  std::atomic<int> failures = 0;
  const auto save = [&] {
    for (int i = 0; i < 50; ++i) {
      failures += bool(throws_naming([&] { write_atomically(folder / "file", "x"); }, {}));
    }
  };
  std::array threads{std::thread(save), std::thread(save), std::thread(save), std::thread(save)};
  for (std::thread& thread : threads) thread.join();
  CHECK(failures == 0);
  CHECK(count_files(folder) == 1);
}

TEST_CASE("atomic file: another machine's temporary file goes only once it is old") {
  const TemporaryFolder folder;
  for (const char* name : {"spool-7-0.partial", "spool-7-1.partial", "spool-notes.partial"}) {
    write_file(folder / name, "x");
    fs::last_write_time(folder / name, a_day_ago());
  }
  write_file(folder / "spool-7-1.partial", "still growing");
  write_atomically(folder / "file", "x");
  CHECK(!fs::exists(folder / "spool-7-0.partial"));
  CHECK(count_files(folder) == 3);
}

TEST_CASE("atomic file: every kind of save appends to an open descriptor, by any of its names") {
  const TemporaryFile log;
  const std::vector<std::function<void(const std::string&)>> saves = {
      [](const std::string& path) { write_atomically(path, "text"); },
      [](const std::string& path) { save_npy(path, scalar(1.0)); },
      [](const std::string& path) { save_npz(path, samples()); },
      [](const std::string& path) { save_safetensors(path, samples()); }};
  for (const int append : {O_APPEND, 0}) {
    std::string expected = "earlier\n";
    const detail::Descriptor out(open(log.holding(expected).c_str(), O_WRONLY | append));
    const std::string number = std::to_string(out.get());
    const TemporaryFolder folder;
    fs::create_symlink("/dev/fd/" + number, folder / "link");
    fs::create_directory_symlink("/dev/fd", folder / "fds");
    for (const std::string& path :
         {"/dev/fd/" + number, "/proc/self/fd/" + number, "/proc/thread-self/fd/" + number,
          folder / "link", folder / ("fds/" + number)}) {
      for (const auto& save : saves) {
        save(path);
        REQUIRE(write(out.get(), "|", 1) == 1);
        save(folder / "alone");
        expected += read_file(folder / "alone") + '|';
      }
    }
    CHECK(bool(read_file(log.path) == expected));
  }
  const detail::Descriptor in(open(log.holding("input").c_str(), O_RDONLY));
  CHECK_REFUSED(write_atomically("/dev/fd/" + std::to_string(in.get()), "x"), "cannot be written");
  CHECK(read_file(log.path) == "input");
}

TEST_CASE("atomic file: /dev/stdout comes in its turn among what is printed") {
  const TemporaryFile log;
  log.holding("earlier ");
  std::fflush(stdout);
  const pid_t child = fork();
  if (child == 0) {
    dup2(open(log.path.c_str(), O_WRONLY | O_APPEND), STDOUT_FILENO);
    std::printf("printed ");
    write_atomically("/dev/stdout", "saved ");
    std::printf("again");
    std::fflush(stdout);
    _exit(0);
  }
  REQUIRE(waitpid(child, nullptr, 0) == child);
  CHECK(read_file(log.path) == "earlier printed saved again");
}

TEST_CASE("atomic file: a descriptor that does not block still takes everything") {
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  const detail::Descriptor in(ends[0]);
  detail::Descriptor out(ends[1]);
  fcntl(out.get(), F_SETFL, O_NONBLOCK);
  std::size_t received = 0;
  std::thread reader([&] { received = read_file("/dev/fd/" + std::to_string(in.get())).size(); });
  write_atomically("/dev/fd/" + std::to_string(out.get()), std::string(1 << 20, 'x'));
  out = detail::Descriptor();
  reader.join();
  CHECK(received == 1 << 20);
}

TEST_CASE("check_writable throws what a save would, and changes nothing") {
  const TemporaryFile file;
  check_writable(file.holding("old"));
  check_writable(file.folder / "new");
  CHECK(read_file(file.path) == "old");
  CHECK(count_files(file.folder) == 1);
  CHECK_REFUSED(check_writable(file.folder / "no/file"), "does not exist");
  CHECK_REFUSED(check_writable(file.folder / std::string(256, 'a')), "too long");
  CHECK_REFUSED(check_writable(file.folder.path()), "directory");
  CHECK_REFUSED(check_writable("/dev/full"), "No space");
  REQUIRE(mkfifo((file.folder / "pipe").c_str(), 0600) == 0);
  check_writable(file.folder / "pipe");
}

TEST_CASE("atomic file: an existing file keeps its permissions, and a new one follows the umask") {
  const TemporaryFile file;
  const mode_t old_mask = umask(022);
  write_atomically(file.path, "old");
  umask(old_mask);
  CHECK(fs::status(file.path).permissions() == fs::perms{0644});
  fs::permissions(file.path, fs::perms{0660});
  write_atomically(file.path, "new");
  CHECK(fs::status(file.path).permissions() == fs::perms{0660});
  CHECK(read_file(file.path) == "new");
}

TEST_CASE("atomic file: symbolic links are followed, also to a file that is still to be made") {
  const TemporaryFolder folder;
  fs::create_directory(folder / "runs");
  fs::create_symlink("runs/link", folder / "latest");
  fs::create_symlink("weights", folder / "runs/link");
  for (const char* text : {"first", "second"}) {
    write_atomically(folder / "latest", text);
    CHECK(read_file(folder / "runs/weights") == text);
  }
  CHECK(fs::is_symlink(folder / "latest"));
  fs::create_symlink("loop", folder / "loop");
  CHECK_REFUSED(write_atomically(folder / "loop", ""), "symbolic links");
}

TEST_CASE("atomic file: a pipe is written, not replaced") {
  const TemporaryFile file;
  REQUIRE(mkfifo(file.path.c_str(), 0600) == 0);
  const detail::Descriptor reader(open(file.path.c_str(), O_RDONLY | O_NONBLOCK));
  write_atomically(file.path, "abc");
  std::string received(3, '\0');
  CHECK(read(reader.get(), received.data(), received.size()) == 3);
  CHECK(received == "abc");
  CHECK(fs::is_fifo(file.path));
}

TEST_CASE("atomic file: the longest name works, and an impossible path is refused") {
  const TemporaryFolder folder;
  write_atomically(folder / std::string(255, 'a'), "x");
  CHECK_REFUSED(write_atomically(folder / "no/file", ""), folder / "no/", "does not exist");
  CHECK_REFUSED(write_atomically(folder.path(), ""), folder.path(), "directory");
  CHECK_REFUSED(write_atomically("", ""), "empty");
  CHECK(count_files(folder) == 1);
}

}  // namespace
}  // namespace spool::testing
