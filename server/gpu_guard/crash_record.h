// The crashes that a GPU may have caused, kept across restarts, and what follows from them.
//
// A file has a line for each crash: its time in seconds since 1970, and then its suspects, the
// likeliest first. A suspect is a word that stands for a module or a device in one setup.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tensormill::gpu_guard {

// An older crash is forgotten.
inline constexpr int64_t kMemorySeconds = 24 * 3600;

// `setup` is whatever, if it changed, would make earlier crashes say nothing about the next one.
std::string ModuleSuspect(std::string_view setup);
std::string DeviceSuspect(std::string_view setup);

struct Crash {
  int64_t unix_seconds;
  std::vector<std::string> suspects;  // at least one
};

// Those that are not yet forgotten. Deletes a file that has no others. Passes over lines that make
// no sense, and over anything but a plain file of this user's, since it may be in /tmp.
std::vector<Crash> ReadCrashes(const std::filesystem::path& file, int64_t now_unix_seconds);

// Adds to a file, and makes its directories. Only the constructor is unsafe in a signal handler.
class CrashWriter {
 public:
  explicit CrashWriter(std::filesystem::path file);

  const std::filesystem::path& file() const { return file_; }
  bool Append(int64_t unix_seconds, std::span<const std::string_view> suspects) const;

 private:
  std::filesystem::path file_;
  std::vector<std::filesystem::path> directories_;  // the outermost first
};

struct Verdict {
  int crashes;
  int64_t until_unix_seconds;  // when too few of them are remembered
};

// The suspects to set aside: a device for `limit` crashes, and a module for one, since loading it
// again would go the same way. A crash counts against one suspect only, the one that explains the
// most. So if two devices were busy each time and the wrong one is set aside, the next crash
// brings it back in exchange for the other.
std::map<std::string, Verdict> Judge(std::vector<Crash> crashes, int limit);

}  // namespace tensormill::gpu_guard
