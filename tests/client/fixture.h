// What the client's tests share.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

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

inline std::vector<std::filesystem::path> SegmentsOf(pid_t pid = getpid()) {
  const std::string prefix = "tensormill-cpp-" + std::to_string(pid) + "-";
  std::vector<std::filesystem::path> paths;
  for (const auto& entry : std::filesystem::directory_iterator("/dev/shm")) {
    if (entry.path().filename().native().starts_with(prefix)) paths.push_back(entry.path());
  }
  return paths;
}

}  // namespace tensormill::client
