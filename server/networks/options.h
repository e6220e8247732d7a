// The settings that all networks share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>

namespace tensormill::networks {

inline constexpr const char* kCpu = "cpu";

struct Options {
  std::filesystem::path worker_program;
  std::filesystem::path library;  // ONNX Runtime
  std::string runtime = kCpu;     // its flavour, which also names the device that it adds

  int threads = 1;                                // of one run on the CPU
  int cpu_slots = 1;                              // how many such runs go on at once
  int64_t memory_limit_bytes = int64_t{1} << 30;  // of all workers together
  size_t max_queue = 1024;                        // of each network

  double give_way_margin = 2;                    // see Lane
  bool (*interrupted)() = [] { return false; };  // ends loads

  double hang_seconds = 30;
  double load_seconds = 900;  // MIGraphX compiles for minutes
  // A worker is replaced at once, and then after waits that double from the first to the last. One
  // that has lived for `stable_seconds` starts that over.
  double first_backoff_seconds = 0.25;
  double max_backoff_seconds = 60;
  double stable_seconds = 10;
  // Calls wait for a replacement that is due within this time, and otherwise fail.
  double max_wait_for_restart_seconds = 2;
  // A worker that the network can do without ends after this long without a call.
  double spare_seconds = 30;
};

}  // namespace tensormill::networks
