#include "server/gpu_guard/crash_record.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <functional>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "server/memory/file.h"

namespace tensormill::gpu_guard {
namespace {

constexpr const char* kModulePrefix = "module-";
constexpr off_t kMaxReadBytes = 64 << 10;  // from the file's end

std::string SuspectWord(const char* prefix, std::string_view setup) {
  return absl::StrCat(prefix, absl::Hex(std::hash<std::string_view>()(setup), absl::kZeroPad16));
}

File OpenOwnFile(const std::filesystem::path& path, int flags, struct stat& status) {
  File file(open(path.c_str(), flags | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0600));
  const bool own = file.is_open() && fstat(file.descriptor(), &status) == 0 &&
                   S_ISREG(status.st_mode) && status.st_uid == geteuid() && status.st_nlink == 1;
  return own ? std::move(file) : File(-1);
}

// Of the devices that at least `limit` crashes name, the one with the most, and among equals the
// one that most often was the likeliest. Empty if there is none.
std::string WorstDevice(const std::vector<Crash>& crashes, int limit) {
  std::map<std::string, std::pair<int, int>> counts;
  for (const Crash& crash : crashes) {
    for (const std::string& suspect : crash.suspects) {
      if (suspect.starts_with(kModulePrefix)) continue;
      ++counts[suspect].first;
      counts[suspect].second += suspect == crash.suspects.front() ? 1 : 0;
    }
  }
  const auto worst =
      std::ranges::max_element(counts, {}, [](const auto& count) { return count.second; });
  return worst != counts.end() && worst->second.first >= limit ? worst->first : "";
}

// Takes out the crashes that name the suspect, of which there are at least `limit`.
Verdict Convict(const std::string& suspect, int limit, std::vector<Crash>& crashes) {
  std::vector<int64_t> times;
  std::erase_if(crashes, [&](const Crash& crash) {
    const bool named = std::ranges::count(crash.suspects, suspect) > 0;
    if (named) times.push_back(crash.unix_seconds);
    return named;
  });
  std::ranges::sort(times, std::greater());
  return {static_cast<int>(times.size()), times[limit - 1] + kMemorySeconds};
}

}  // namespace

std::string ModuleSuspect(std::string_view setup) { return SuspectWord(kModulePrefix, setup); }
std::string DeviceSuspect(std::string_view setup) { return SuspectWord("device-", setup); }

std::vector<Crash> ReadCrashes(const std::filesystem::path& file, int64_t now_unix_seconds) {
  struct stat status {};
  const File opened = OpenOwnFile(file, O_RDONLY, status);
  if (!opened.is_open()) return {};
  std::string text(std::min(status.st_size, kMaxReadBytes), '\0');
  if (pread(opened.descriptor(), text.data(), text.size(), status.st_size - std::ssize(text)) < 0) {
    return {};
  }
  std::vector<Crash> crashes;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    std::vector<std::string> words = absl::StrSplit(line, ' ', absl::SkipEmpty());
    int64_t time = 0;
    if (words.size() < 2 || !absl::SimpleAtoi(words.front(), &time)) continue;
    // The clock may have been set back, and what is far ahead of it would never be forgotten.
    if (time <= now_unix_seconds - kMemorySeconds || time >= now_unix_seconds + kMemorySeconds) {
      continue;
    }
    std::vector<std::string>& suspects = crashes.emplace_back(Crash{time, {}}).suspects;
    for (std::string& word : std::span(words).subspan(1)) {
      if (std::ranges::count(suspects, word) == 0) suspects.push_back(std::move(word));
    }
  }
  if (crashes.empty()) unlink(file.c_str());
  return crashes;
}

CrashWriter::CrashWriter(std::filesystem::path file) : file_(std::move(file)) {
  std::filesystem::path directory;
  for (const std::filesystem::path& part : file_.parent_path()) {
    directories_.push_back(directory /= part);
  }
}

bool CrashWriter::Append(int64_t unix_seconds, std::span<const std::string_view> suspects) const {
  std::array<char, 1024> line;
  char* const last = &line.back();
  char* end = std::to_chars(line.data(), last, unix_seconds).ptr;
  for (const std::string_view suspect : suspects) {
    if (std::ssize(suspect) >= last - end) break;
    *end++ = ' ';
    end = std::ranges::copy(suspect, end).out;
  }
  *end++ = '\n';

  for (const std::filesystem::path& directory : directories_) mkdir(directory.c_str(), 0700);
  struct stat status {};
  const File file = OpenOwnFile(file_, O_WRONLY | O_APPEND | O_CREAT, status);
  const ssize_t bytes = end - line.data();
  return file.is_open() && write(file.descriptor(), line.data(), bytes) == bytes;
}

std::map<std::string, Verdict> Judge(std::vector<Crash> crashes, int limit) {
  std::map<std::string, Verdict> verdicts;
  for (std::string device; !(device = WorstDevice(crashes, limit)).empty();) {
    verdicts[device] = Convict(device, limit, crashes);
  }
  for (;;) {
    const auto in_load = std::ranges::find_if(crashes, [](const Crash& crash) {
      return crash.suspects.front().starts_with(kModulePrefix);
    });
    if (in_load == crashes.end()) return verdicts;
    const std::string module = in_load->suspects.front();
    verdicts[module] = Convict(module, 1, crashes);
  }
}

}  // namespace tensormill::gpu_guard
