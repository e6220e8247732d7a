// What the client's tests share.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <functional>
#include <memory>
#include <numeric>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "client/cpp/client.h"
#include "client/cpp/testing/server_process.h"

namespace tensormill::client {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Code = absl::StatusCode;

// These end the test, with the status, unless it is OK.
inline void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}
template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

MATCHER_P2(Fails, code, text, "") {
  return arg.code() == code && arg.message().find(text) != absl::string_view::npos;
}

template <Element T>
Array Make(const Dims& shape, std::initializer_list<T> values) {
  return Must(Array::CopyOf(View(values.begin(), shape)));
}

// Holds 0, 1, 2 and so on.
inline Array Counting(Array array) {
  std::iota(array.values<int32_t>().begin(), array.values<int32_t>().end(), 0);
  return array;
}
inline Array Counting(const Dims& shape) {
  return Counting(Must(Array::Zeros(DType::kInt32, shape)));
}

// Empty unless T is the array's dtype.
template <Element T = int32_t>
std::vector<T> Values(const Array& array) {
  return {array.values<T>().begin(), array.values<T>().end()};
}
template <Element T = int32_t>
std::vector<T> Values(const absl::StatusOr<Array>& array) {
  Must(array.status());
  return Values<T>(*array);
}

inline std::unique_ptr<ServerProcess> StartServer(std::vector<std::string> flags = {}) {
  flags.insert(flags.begin(), {TENSORMILL_SERVER_PATH, "--metrics", "off", "--gpu-module", "none"});
  return Must(ServerProcess::Launch(flags));
}

// For tests that leave the server as it is.
inline const std::string& SharedAddress() {
  static const std::unique_ptr<ServerProcess> server = StartServer();
  static const std::string address = server->address();
  return address;
}

// How many of the client's segments a process has mapped.
inline size_t SegmentsOf(pid_t pid = getpid()) {
  std::set<std::string> inodes;
  std::ifstream maps("/proc/" + std::to_string(pid) + "/maps");
  for (std::string line; std::getline(maps, line);) {
    const std::vector<std::string> words = absl::StrSplit(line, ' ', absl::SkipEmpty());
    if (words.size() > 5 && words[5] == "/memfd:tensormill") inodes.insert(words[4]);
  }
  return inodes.size();
}

// The limit only ends a hang.
inline bool Eventually(const std::function<bool()>& condition) {
  const absl::Time deadline = absl::Now() + absl::Seconds(30);
  while (!condition()) {
    if (absl::Now() > deadline) return false;
    absl::SleepFor(absl::Milliseconds(5));
  }
  return true;
}

inline void Freeze(const ServerProcess& server) {
  kill(server.pid(), SIGSTOP);
  waitpid(server.pid(), nullptr, WUNTRACED);
}

}  // namespace tensormill::client
